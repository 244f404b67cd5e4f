"""One scheduler leads, and any other can take over."""

import signal

from tests.apps import faults
from tests.faults.steps import (
    PATIENCE_S,
    SHORT_LEASE_MS,
    SHORT_LEASES,
    assert_settles,
    leader,
    let_pass,
    running,
    start,
    until_logged,
)
from tests.support.signals import frozen
from tests.support.waiting import until


def standby(live, **settings):
    process = live.scheduler("--name", "standby", wait=False, **settings)
    until_logged(process, "stands by")
    return process


def test_a_standby_takes_over_running_and_waiting_tasks_from_a_killed_leader(live, trail):
    first, _ = start(live, "a", leader_lease="1s")
    standby(live)
    handles = faults.held.map([trail.path] * 20)
    until(lambda: len(trail.runs()) == 2)
    first.kill()
    until(lambda: leader(live) == "standby")
    trail.release()
    assert handles.results(PATIENCE_S) == [1] * 20
    assert len(trail.runs()) == 20
    assert_settles(live, succeeded=20)


def test_sigterm_hands_over_without_waiting_for_the_lease(live, trail):
    first, _ = start(live, "a", leader_lease="10m")
    standby(live)
    first.send_signal(signal.SIGTERM)
    assert first.wait(PATIENCE_S) == 0
    assert faults.quick.submit(trail.path).result(PATIENCE_S) == 1
    assert leader(live) == "standby"


def test_a_frozen_leader_is_fenced_and_stands_by(live, trail):
    first, _ = start(live, "a", leader_lease="1s")
    second = standby(live, leader_lease="10m")
    handles = faults.held.map([trail.path] * 20)
    until(lambda: len(trail.runs()) == 2)
    with frozen(first):
        until(lambda: leader(live) == "standby")
        trail.release()
        handles.results(PATIENCE_S)
        assert_settles(live, succeeded=20)
    until_logged(first, "stands by")
    assert_settles(live, succeeded=20)
    assert faults.quick.submit(trail.path).result(PATIENCE_S) == 1
    assert len(trail.runs()) == 21
    assert "no longer leading" not in second.log_text()


def test_workers_finish_tasks_with_no_leader_and_get_a_full_lease_from_the_next(live, trail):
    first, _, quiet = start(live, "a", "quiet", **SHORT_LEASES)
    busy, late = (running(faults.held, trail, require={"worker": n}) for n in ("a", "quiet"))
    first.kill()
    with frozen(quiet):
        trail.release()
        assert busy.result(PATIENCE_S) == 1
        let_pass(live, SHORT_LEASE_MS)
        start(live, **SHORT_LEASES)
        let_pass(live, SHORT_LEASE_MS // 6)
    assert late.result(PATIENCE_S) == 1
    assert_settles(live, succeeded=2)
