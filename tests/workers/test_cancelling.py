import pytest

from shunter import TaskCancelled, TaskFailed
from tests.apps.everyday import add, app, breed, hold, hold_async, nap, polite, survivors
from tests.support.everyday import WAIT, explained
from tests.support.waiting import until

pytestmark = pytest.mark.usefixtures("cluster")
WHOLE_WORKER = 2


def test_a_waiting_task_that_another_process_cancels_never_runs(cluster, gate):
    hold.options(cpu=WHOLE_WORKER).submit(gate.folder)
    gate.reached_by()
    doomed, spared = add.map([1, 2])
    assert cluster.cli("tasks", "cancel", doomed.id).stdout == "cancelled 1 task\n"
    gate.open()
    assert spared.result(WAIT) == 3
    with pytest.raises(TaskCancelled):
        doomed.result(WAIT)
    assert cluster.show(doomed.id)["attempt"] == 0


def test_a_running_task_that_another_process_cancels_is_ended(cluster, gate):
    handle = hold.options(retries=3).submit(gate.folder)
    pids = gate.reached_by()
    cluster.cli("tasks", "cancel", handle.id)
    with pytest.raises(TaskCancelled):
        handle.result(WAIT)
    until(lambda: not survivors(pids))
    assert [each["ending"] for each in cluster.show(handle.id)["attempts"]] == ["cancelled"]


def test_cancelling_a_finished_task_changes_nothing():
    handle = add.submit(1)
    handle.result(WAIT)
    assert (handle.cancel(), app.handle(handle.id).result()) == (False, 2)


def test_a_whole_map_can_be_cancelled_and_its_room_comes_back():
    handles = nap.map([100] * 50)
    explained(handles[0], "running")
    assert handles.cancel() == 50
    assert add.options(cpu=WHOLE_WORKER).submit(1).result(WAIT) == 2


def test_a_task_that_heeds_stopping_gets_to_tidy_up_and_keeps_its_executor(gate):
    handle = polite.options(cpu=WHOLE_WORKER).submit(gate.folder)
    pids = gate.reached_by()
    handle.cancel()
    assert survivors.options(cpu=WHOLE_WORKER).submit(pids).result(WAIT) == pids
    assert (gate.folder / "tidied").exists()
    assert handle.state() == "cancelled"


@pytest.mark.parametrize("obliging", [False, True], ids=["killed", "returns"])
def test_every_descendant_is_gone_before_a_cancelled_tasks_room_is_reused(gate, obliging):
    handle = breed.options(cpu=WHOLE_WORKER).submit(gate.folder, obliging)
    pids = gate.reached_by()
    successor = survivors.options(cpu=WHOLE_WORKER).submit(pids)
    assert survivors(pids) == pids
    handle.cancel()
    assert successor.result(WAIT) == []


def test_every_descendant_is_gone_when_a_timeout_is_reported(gate):
    with pytest.raises(TaskFailed, match="TaskTimeout"):
        breed.options(timeout="1s").submit(gate.folder).result(WAIT)
    assert survivors(gate.pids()) == []


@pytest.mark.parametrize(("task", "threads"), [(hold, 8), (hold_async, 1)], ids=["def", "async"])
def test_concurrent_calls_share_one_slot_and_no_more_start(gate, task, threads):
    handles = task.options(cpu=WHOLE_WORKER, concurrency=8).map([gate.folder] * 9)
    assert len(set(gate.reached_by(8))) == 1
    explained(handles[8], "busy")
    gate.open()
    assert len(set(handles.results(WAIT)[:8])) == threads


@pytest.mark.parametrize(("task", "attempts"), [(hold, 2), (hold_async, 1)], ids=["def", "async"])
def test_cancelling_one_concurrent_call_costs_the_others_no_retry(cluster, gate, task, attempts):
    handles = task.options(cpu=WHOLE_WORKER, concurrency=3).map([gate.folder] * 3)
    gate.reached_by(3)
    handles[0].cancel()
    gate.reached_by(1 + 2 * attempts)
    gate.open()
    handles[1:].results(WAIT)
    assert [cluster.show(handle.id)["attempt"] for handle in handles] == [1, attempts, attempts]
