import time
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from shunter import App, TaskCancelled, TaskFailed, UnknownTask
from tests.apps import everyday
from tests.apps.everyday import add, asks_again, divide, flaky, hold_async, nap
from tests.support.everyday import WAIT, explained
from tests.support.waiting import until


def pauses_ms(task):
    attempts = task["attempts"]
    return [b["started_at"] - a["finished_at"] for a, b in pairwise(attempts)]


def test_retries_are_further_attempts_and_leave_no_error_behind(cluster):
    handle = flaky.options(retries=2).submit(2)
    assert handle.result(WAIT) == 3
    task = cluster.show(handle.id)
    assert [each["ending"] for each in task["attempts"]] == ["exception", "exception", "succeeded"]
    assert (task["error"], task["traceback"]) == (None, None)


@pytest.mark.parametrize(
    ("retries", "kind", "attempts"), [(0, "OSError", 1), (2, "OSError", 3), (2, "ValueError", 1)]
)
def test_a_task_fails_when_retries_run_out_or_retry_on_does_not_match(
    cluster, retries, kind, attempts
):
    handle = flaky.options(retries=retries).submit(9, kind)
    with pytest.raises(TaskFailed, match="not yet"):
        handle.result(WAIT)
    assert cluster.show(handle.id)["attempt"] == attempts


def test_backoff_doubles(cluster):
    handle = flaky.options(retries=3, backoff="50ms").submit(3)
    handle.result(WAIT)
    pauses = pauses_ms(cluster.show(handle.id))
    # The pause counts from the scheduler's decision, which is a moment before its record.
    assert [pause >= least for pause, least in zip(pauses, (1, 50, 150), strict=True)] == [True] * 3


def test_max_backoff_caps_the_pause(cluster):
    assert flaky.options(retries=1, backoff="1d", max_backoff="1ms").submit(1).result(WAIT) == 2


def test_a_task_in_backoff_says_what_went_wrong_and_can_be_cancelled(cluster):
    handle = divide.options(retries=1, backoff="5m").submit(0)
    assert "attempt 1 ended with ZeroDivisionError" in explained(handle, "attempt 2 is due in")
    assert handle.cancel()
    with pytest.raises(TaskCancelled):
        handle.result(WAIT)


def test_raising_retry_uses_no_retries(cluster):
    assert asks_again.submit(3).result(WAIT) == 4


def test_retry_after_replaces_the_backoff(cluster):
    explained(asks_again.submit(1, "3h"), "attempt 2 is due in 2h")


def test_a_timeout_is_per_attempt_and_uses_retries(cluster):
    handle = nap.options(timeout="100ms", retries=1, backoff=0).submit(100)
    with pytest.raises(TaskFailed, match="TaskTimeout: it ran for longer than 100ms"):
        handle.result(WAIT)
    assert [each["ending"] for each in cluster.show(handle.id)["attempts"]] == ["timeout"] * 2


def test_a_timeout_ends_a_task_that_holds_the_gil(cluster):
    with pytest.raises(TaskFailed, match="TaskTimeout"):
        nap.options(timeout="100ms").submit(100, keep_the_gil=True).result(WAIT)


def test_a_timeout_cancels_a_coroutine_without_waiting_out_its_grace(cluster, gate):
    with pytest.raises(TaskFailed, match="TaskTimeout"):
        hold_async.options(timeout="100ms", stop_grace="1h").submit(gate.folder).result(WAIT)


@pytest.mark.parametrize("task", [add, everyday.app.signature("add")], ids=["code", "name"])
def test_delay_and_at_hold_a_task_back(cluster, task):
    moment = datetime.now(UTC) + timedelta(milliseconds=300)
    delayed, timed = task.options(delay="300ms").submit(1), task.options(at=moment).submit(1)
    assert (delayed.result(WAIT), timed.result(WAIT)) == (2, 2)
    record = cluster.show(delayed.id)
    assert record["started_at"] - record["submitted_at"] >= 300
    assert cluster.show(timed.id)["started_at"] >= int(moment.timestamp() * 1000)


def test_a_delayed_task_says_so_and_a_past_time_runs_now(cluster):
    explained(add.options(delay="3d").submit(1), "delayed, and due in 2d")
    assert add.options(at="2001-01-01T00:00:00Z").submit(1).result(WAIT) == 2


def test_the_first_submit_of_an_id_wins_before_and_after_it_finishes(cluster):
    once = add.options(id="once", delay="50ms")
    assert [once.submit(1).id, once.submit(10).result(WAIT)] == ["once", 2]
    assert once.submit(100).result(WAIT) == 2


def test_a_repeated_map_with_an_id_adds_only_the_new_tasks(cluster):
    add.options(id="job").map([1, 2]).results(WAIT)
    assert add.options(id="job").map([10, 20, 30]).results(WAIT) == [2, 3, 31]


def test_finished_tasks_go_after_keep_or_past_the_cap_but_never_while_young(live):
    live.scheduler(wait=False, min_keep="2s", max_finished=3)
    live.worker(everyday, "main", cpu=1)
    app, redis = live.use(App()), live.redis()

    def finish(task_id, **options):
        app.signature("add").options(id=task_id, **options).submit(1).result(WAIT)

    def is_gone(task_id):
        return not redis.exists(live.keys.task(task_id))

    began = time.monotonic()
    finish("brief", keep=0)
    for task_id in ("oldest", "a", "b", "c"):
        finish(task_id)
    until(lambda: is_gone("brief"))
    assert time.monotonic() - began >= 2
    until(lambda: is_gone("oldest"))
    assert [app.handle(task_id).result() for task_id in "abc"] == [2, 2, 2]
    with pytest.raises(UnknownTask, match="keep"):
        app.handle("brief").result()
    assert app.signature("add").options(id="brief").submit(5).result(WAIT) == 6
