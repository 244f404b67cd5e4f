import signal

import pytest

from shunter import App
from tests.apps import everyday
from tests.support.everyday import WAIT, explained
from tests.support.waiting import until


@pytest.fixture
def app(live):
    live.scheduler(wait=False)
    return live.use(App())


def wait_for_draining(live):
    until(lambda: [worker["state"] for worker in live.status()["workers"]] == ["draining"])


@pytest.mark.parametrize("by", ["signal", "command"])
def test_a_drain_finishes_what_runs_and_starts_nothing(live, app, gate, by):
    worker = live.worker(everyday, "main")
    running = app.signature("hold").submit(gate.folder)
    gate.reached_by()
    if by == "signal":
        worker.send_signal(signal.SIGTERM)
    else:
        assert live.cli("workers", "drain", "main").stdout == "main is draining\n"
    wait_for_draining(live)
    later = app.signature("add").submit(1)
    explained(later, "draining")
    gate.open()
    assert worker.wait(WAIT) == 0
    assert (running.state(), later.state(), live.status()["workers"]) == (
        "succeeded",
        "waiting",
        [],
    )
    assert everyday.survivors(gate.pids()) == []


@pytest.mark.parametrize("by", ["a second signal", "--drain-grace"])
def test_a_drain_that_is_cut_short_sends_tasks_back_uncharged(live, app, gate, by):
    flags = (by, "100ms") if by == "--drain-grace" else ()
    worker = live.worker(everyday, "main", *flags, cpu=1)
    handle = app.signature("breed").submit(gate.folder)
    pids = gate.reached_by()
    worker.send_signal(signal.SIGTERM)
    if not flags:
        wait_for_draining(live)
        worker.send_signal(signal.SIGINT)
    assert worker.wait(WAIT) == 0
    assert everyday.survivors(pids) == []
    until(lambda: handle.state() == "waiting")
    assert [each["ending"] for each in live.show(handle.id)["attempts"]] == ["interrupted"]


def test_nothing_that_a_task_started_outlives_a_killed_worker(live, app, gate):
    worker = live.worker(everyday, "main", cpu=1)
    app.signature("breed").submit(gate.folder)
    pids = gate.reached_by()
    worker.kill()
    until(lambda: not everyday.survivors(pids))
