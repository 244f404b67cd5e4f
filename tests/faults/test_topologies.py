"""Client, scheduler and worker on each kind of deployment."""

from concurrent.futures import ThreadPoolExecutor, wait
from urllib.parse import quote

import pytest

from shunter import App, ShunterError, Unavailable
from tests.apps import faults
from tests.faults.steps import PATIENCE_S, assert_settles, let_pass, running, start, until_logged
from tests.support import topologies
from tests.support.signals import frozen
from tests.support.topologies import admin
from tests.support.waiting import until

LARGE = "x" * 300_000


def assert_works(trail):
    assert faults.shout.map(["a", LARGE]).results(PATIENCE_S) == ["A", LARGE.upper()]
    assert faults.quick.options(on_lost="fail").submit(trail.path).result(PATIENCE_S) == 1


@pytest.mark.parametrize("kind", ["tls", "acl_user", "unix_socket"])
def test_tasks_run_and_a_killed_worker_is_noticed_over(deploy, trail, kind):
    _, live = deploy(topology=getattr(topologies, kind))
    _, worker = start(live, "a", worker_lease="5m")
    assert_works(trail)
    assert live.cli("doctor").returncode == 0
    handle = running(faults.held, trail)
    worker.kill()
    until(lambda: handle.state() == "waiting")


def test_a_wrong_password_is_refused_at_once_and_never_shown(deploy):
    redis, live = deploy(topology=topologies.password)
    wrong = redis.url.replace(quote(redis.password, safe=""), "guess-me")
    with pytest.raises(ShunterError, match="refused the login") as refusal:
        App(wrong).signature("echo").submit(1)
    scheduler = live.scheduler(wait=False, env={"SHUNTER_URL": wrong})
    assert scheduler.wait(PATIENCE_S) != 0
    assert "refused the login" in scheduler.log_text()
    assert "guess-me" not in f"{refusal.value}{scheduler.log_text()}"
    assert faults.echo.submit(1).state() == "waiting"


def test_a_certificate_that_is_not_trusted_is_refused(deploy):
    redis, _ = deploy(topology=topologies.tls)
    with pytest.raises(Unavailable, match="certificate verify failed"):
        App(redis.url.partition("?")[0]).signature("echo").submit(1)


@pytest.mark.parametrize("how", ["fail_over", pytest.param("kill_primary", marks=pytest.mark.slow)])
def test_everyone_finds_the_new_primary_through_sentinel(deploy, trail, how):
    redis, live = deploy(topology=topologies.sentinel)
    start(live, "a")
    handles = faults.held.map([trail.path] * 10)
    until(lambda: len(trail.runs()) == 2)
    redis.wait_for_replica()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(handles.results, PATIENCE_S)
        getattr(redis, how)()
        trail.release()
        assert waiting.result() == [1] * 10
    assert len(trail.runs()) == 10
    assert_works(trail)
    assert_settles(live, succeeded=13)


def test_a_sentinel_that_names_a_former_primary_is_passed_over(deploy, cleanup, tmp_path):
    redis, live = deploy(topology=topologies.replicated)
    stale, current = (
        cleanup.enter_context(topologies.lone_sentinel(tmp_path / name, watched))
        for name, watched in [("stale", redis.replica), ("current", redis.primary)]
    )
    hosts = ",".join(f"127.0.0.1:{each.port}" for each in (stale, current))
    app = App(f"redis+sentinel://{hosts}/{topologies.SERVICE}", live.namespace)
    cleanup.callback(app.close)
    assert faults.app.handle(app.signature("echo").submit(1).id).state() == "waiting"


def test_work_goes_on_when_a_cluster_moves_the_namespace_to_another_node(deploy, trail):
    redis, live = deploy(topology=topologies.cluster)
    processes = start(live, "a")
    assert_works(trail)
    long = running(faults.held, trail)
    handles = faults.quick.map([trail.path] * 500)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(long.result, PATIENCE_S)
        redis.move_slot(live.keys.meta)
        trail.release()
        assert waiting.result() == 1
    assert handles.results(PATIENCE_S) == [1] * 500
    assert len(trail.runs()) == 502
    assert [process.poll() for process in processes] == [None, None]
    assert_settles(live, succeeded=504)


def test_a_half_moved_namespace_pauses_and_no_script_runs_in_part(deploy, trail):
    redis, live = deploy(topology=topologies.cluster)
    processes = start(live, "a")
    handles = faults.held.map([trail.path] * 10)
    until(lambda: len(trail.runs()) == 2)
    with ThreadPoolExecutor() as pool:
        with redis.moving_slot(live.keys.meta, [live.keys.task(h.id) for h in handles[1::2]]):
            trail.release()
            submitting = pool.submit(faults.quick.submit, trail.path)
            for process in processes:
                until_logged(process, "is moving between cluster nodes")
            assert not submitting.done()
        assert submitting.result().result(PATIENCE_S) == 1
    assert handles.results(PATIENCE_S) == [1] * 10
    assert len(trail.runs()) == 11
    assert_settles(live, succeeded=11)


@pytest.fixture
def replicated(deploy, cleanup):
    """The servers, the namespace, and a task whose submits wait for the replica."""
    redis, live = deploy(topology=topologies.replicated)
    app = App(live.url, live.namespace, replicas=1)
    cleanup.callback(app.close)
    return redis, live, app.signature("echo")


def test_a_submit_can_wait_for_a_replica(replicated):
    redis, live, echo = replicated
    with ThreadPoolExecutor() as pool:
        with frozen(redis.replica):
            submitting = pool.submit(echo.submit, 1)
            until(lambda: live.status()["tasks"]["waiting"])
            assert not wait([submitting], timeout=0.5).done
        handle = submitting.result()
    with admin(redis.replica) as replica:
        assert replica.hget(live.keys.task(handle.id), "state") == "waiting"
    assert_settles(live, waiting=1)


@pytest.mark.slow
def test_a_submit_that_reaches_no_replica_says_that_it_may_run(replicated):
    redis, live, echo = replicated
    redis.replica.kill()
    with pytest.raises(Unavailable, match=r"reached 0 of 1 replicas.*it may run"):
        echo.submit(1)
    assert_settles(live, waiting=1)


def test_an_at_most_once_task_starts_only_when_the_replica_has_its_claim(replicated, trail):
    redis, live, _ = replicated
    start(live, "a")
    with frozen(redis.replica):
        careful = faults.quick.options(on_lost="fail").submit(trail.path)
        until(lambda: careful.state() == "running")
        assert faults.echo.submit("others go on").result(PATIENCE_S) == "others go on"
        let_pass(live, 600)
        assert not trail.runs()
    assert careful.result(PATIENCE_S) == 1
    assert len(trail.runs()) == 1


def test_a_rollback_that_forgets_a_running_stage_does_not_run_it_twice(deploy, trail):
    redis, live = deploy()
    scheduler, worker = start(live, "a", cpu=1, worker_lease="1m")
    with frozen(scheduler):
        handle = faults.held.submit(trail.path)
        live.redis().save()
    until(trail.runs)
    with frozen(scheduler):  # so that the worker is back first
        redis.kill()
        redis.start()
        until_logged(worker, "Redis is back")
    until(lambda: handle.state() == "running")
    trail.release()
    assert handle.result(PATIENCE_S) == 1
    assert_settles(live, succeeded=1)
    assert len(trail.runs()) == 1
