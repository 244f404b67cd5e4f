import signal

from shunter import App
from tests.support.everyday import WAIT, explained

OLD = """
from shunter import App, context
app = App()

@app.task(retries=1)
def shared():
    return context().worker
"""
NEW = f"""{OLD.replace("retries=1", "retries=2")}
@app.task
def fresh():
    return context().worker
"""


def test_a_rolling_upgrade(live):
    old, new = live.folder / "old.py", live.folder / "new.py"
    old.write_text(OLD)
    new.write_text(NEW)
    app = live.use(App())
    live.scheduler(wait=False)
    old_worker = live.worker(str(old), "old", cpu=1)

    def declared_retries():
        handle = app.signature("shared").submit()
        handle.result(WAIT)
        return live.show(handle.id)["options"]["retries"]

    early = app.signature("fresh").submit()
    explained(early, "no task named fresh is registered")
    assert declared_retries() == "1"

    assert live.cli("register", new).stdout == "registered fresh, shared\n"
    explained(early, "0 of 1 worker")
    assert declared_retries() == "2"

    live.worker(str(new), "new", cpu=1)
    handles = [early, *(app.signature("fresh").submit() for _ in range(20))]
    assert {handle.result(WAIT) for handle in handles} == {"new"}

    old_worker.send_signal(signal.SIGTERM)
    old_worker.wait(WAIT)
    live.worker(str(old), "old", cpu=1)
    assert declared_retries() == "2"

    live.cli("register", old)
    assert declared_retries() == "1"


def test_with_no_leader_a_task_can_be_looked_up_and_cancelled(live):
    handle = live.use(App()).signature("anything").submit()
    assert handle.state() == "waiting"
    assert "no scheduler is running" in handle.why()
    assert (handle.cancel(), handle.state()) == (True, "cancelled")
