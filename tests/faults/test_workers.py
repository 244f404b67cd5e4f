"""Which workers count as dead, and what happens when they come back."""

import os
from contextlib import ExitStack

import psutil
import pytest

from shunter_protocol.redis import reads
from tests.apps import faults
from tests.faults.steps import (
    PATIENCE_S,
    SHORT_LEASE_MS,
    SHORT_LEASES,
    assert_settles,
    endings,
    let_pass,
    running,
    start,
    through,
    until_logged,
    worker_names,
)
from tests.support.signals import frozen, has_ended
from tests.support.waiting import until


@pytest.mark.slow
def test_a_healthy_task_that_runs_or_is_delayed_for_ten_leases_starts_once(live, trail):
    start(live, "a", cpu=3, **SHORT_LEASES)
    long = running(faults.held, trail)
    delayed = faults.quick.options(delay=10 * SHORT_LEASE_MS / 1000).submit(trail.path)
    assert delayed.result(PATIENCE_S) == 1
    trail.release()
    assert long.result(PATIENCE_S) == 1
    assert len(trail.runs()) == 2


def test_a_thawed_worker_changes_no_outcome_and_ends_its_stale_attempts(live, trail, tmp_path):
    _, worker = start(live, "a", **SHORT_LEASES)
    (tmp_path / "endless").mkdir()
    endless = faults.Trail(tmp_path / "endless")
    finishing, unfinished = running(faults.held, trail), running(faults.held, endless)
    stale_executor = psutil.Process(endless.runs()[0].pid)
    with frozen(worker):  # its executors go on
        trail.release()
        endless.release(attempt=2)
        live.worker(faults, "b")
        assert [finishing.result(PATIENCE_S), unfinished.result(PATIENCE_S)] == [2, 2]
        before = live.show(finishing.id)
        assert not has_ended(stale_executor)
    until(lambda: has_ended(stale_executor))
    until_logged(worker, " is ready", times=2)
    assert live.show(finishing.id) == before
    assert faults.quick.options(require={"worker": "a"}).submit(trail.path).result(PATIENCE_S) == 1
    assert_settles(live, succeeded=3)


@pytest.mark.slow
def test_a_task_that_ends_as_it_is_declared_lost_has_one_outcome_and_one_next_attempt(live, trail):
    _, *workers = start(live, "early", "on-time", "late", **SHORT_LEASES)
    handles = [
        running(task, trail, require={"worker": name})
        for name in ("early", "on-time", "late")
        for task in (faults.held, faults.held_then_failing_once)
    ]
    with ExitStack() as freezes:
        early, on_time, _ = [freezes.enter_context(ExitStack()) for _ in workers]
        for freeze, worker in zip((early, on_time, freezes), workers, strict=True):
            freeze.enter_context(frozen(worker))
        trail.release()
        seen_at = {worker["name"]: worker["seen_at"] for worker in live.status()["workers"]}
        moments = [(seen_at["early"] - 100, early), (seen_at["on-time"] + 100, on_time)]
        for moment, freeze in sorted(moments, key=lambda each: each[0]):
            let_pass(live, max(0, moment + SHORT_LEASE_MS - live.inspect(reads.now_ms)))
            freeze.close()
        until(lambda: "late" not in worker_names(live))
    for handle in handles:
        last = handle.result(PATIENCE_S)
        assert [run.attempt for run in trail.runs(handle)] == [1, 2][:last]
        assert len(endings(live, handle)) == last
    assert_settles(live, succeeded=6)


def test_a_worker_that_alone_stays_cut_off_counts_as_dead(live, proxy, trail):
    start(live, worker_lease="5m")
    worker = live.worker(faults, "a", env=through(proxy))
    handle = running(faults.held, trail)
    proxy.refuse()
    proxy.cut()
    until(lambda: handle.state() == "waiting")
    assert "its connection closed" in live.show(handle.id)["error"]
    trail.release(attempt=2)
    proxy.refuse(False)
    assert handle.result(PATIENCE_S) == 2
    assert "given up for dead" in worker.log_text()


@pytest.mark.slow
def test_a_longer_disconnect_wait_keeps_a_worker_that_is_cut_off(live, proxy, trail):
    start(live, worker_lease="5m", disconnect_wait="5m")
    live.worker(faults, "a", env=through(proxy))
    handle = running(faults.held, trail)
    proxy.refuse()
    proxy.cut()
    trail.release()
    let_pass(live, 2000)
    proxy.refuse(False)
    assert handle.result(PATIENCE_S) == 1


def test_a_second_live_worker_of_one_name_is_refused_and_a_successor_is_not(live, trail):
    _, first = start(live, "a")
    handle = running(faults.held, trail)
    second = live.worker(faults, "a", wait=False)
    assert second.wait(PATIENCE_S) != 0
    assert "a live worker is already named a: give this one another --name" in second.log_text()
    trail.release()
    assert handle.result(PATIENCE_S) == 1
    first.kill()
    live.worker(faults, "a")
    assert faults.quick.submit(trail.path).result(PATIENCE_S) == 1


def test_a_worker_that_fails_everything_is_set_aside_and_tried_again_later(live, trail, tmp_path):
    def state_of_bad():
        return next(w["state"] for w in live.status()["workers"] if w["name"] == "bad")

    broken = tmp_path / "broken-bad"
    broken.touch()
    scheduler, *_ = start(live, "a", "b", "c", "bad", cpu=1)
    handles = faults.needing_a_sound_worker.map([trail.path] * 100)
    until(lambda: state_of_bad() == "set_aside")
    assert "bad" not in handles.results(PATIENCE_S)
    assert "worker bad is set aside" in scheduler.log_text()
    assert 0 < sum(run.worker == "bad" for run in trail.runs()) < 50
    broken.unlink()
    on_bad = faults.needing_a_sound_worker.options(require={"worker": "bad"})
    assert on_bad.submit(trail.path).result(PATIENCE_S) == "bad"
    assert state_of_bad() == "ready"


def skewed(folder, seconds):
    """The environment of a process whose wall clock is off."""
    folder = folder / f"skew{seconds}"
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(
        "import time\n"
        "true_ns = time.time_ns\n"
        f"time.time_ns = lambda: true_ns() + {seconds} * 10**9\n"
        "time.time = lambda: time.time_ns() / 1e9\n"
    )
    return {"PYTHONPATH": os.pathsep.join([str(folder), *filter(None, [os.getenv("PYTHONPATH")])])}


@pytest.mark.slow
def test_clocks_that_are_five_minutes_off_cause_no_death_and_no_delay(live, trail, tmp_path):
    skews = {"fast": 300, "slow": -300}
    scheduler, *_ = start(live, env=skewed(tmp_path, -301), **SHORT_LEASES)
    handles = []
    for name, seconds in skews.items():
        live.worker(faults, name, env=skewed(tmp_path, seconds))
        handles.append(running(faults.held, trail, require={"worker": name}, timeout="2m"))
    for name, seconds in skews.items():
        soon = faults.clock.options(require={"worker": name}, delay="100ms").submit()
        off_by = soon.result(PATIENCE_S) - live.inspect(reads.now_ms) / 1000
        assert off_by == pytest.approx(seconds, abs=PATIENCE_S)
    let_pass(live, SHORT_LEASE_MS)
    trail.release()
    assert [handle.result(PATIENCE_S) for handle in handles] == [1, 1]
    assert " left: " not in scheduler.log_text()
