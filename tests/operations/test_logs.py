import json

import pytest

from tests.apps import noisy
from tests.support.everyday import WAIT
from tests.support.waiting import until

FORGERY = "x\n2030-01-01 00:00:00 ERROR   forged \x1b[2J"


def log_of_talk(live, worker, text):
    noisy.talk.options(id="t-1").submit(text).result(WAIT)
    until(lambda: "unfinished" in worker.log_text())
    return worker.log_text().splitlines()


def test_every_line_from_a_task_has_its_id_and_stays_text(live):
    live.use(noisy.app)
    live.scheduler(wait=False)
    lines = log_of_talk(live, live.worker(noisy, "w"), FORGERY)
    said = [line.partition(" INFO    [t-1] ")[2] for line in lines if " is ready" not in line]
    forged = r"2030-01-01 00:00:00 ERROR   forged \x1b[2J"
    assert said == [
        *("logged x", forged, "printed x", forged, "complained x", forged),
        *(r"bytes \xff", "unfinished"),
    ]


def test_json_logs_are_one_object_a_line_and_tasks_that_share_a_slot_do_not_mix(live):
    live.use(noisy.app)
    scheduler = live.scheduler(wait=False, env={"SHUNTER_LOG_FORMAT": "json"})
    worker = live.worker(noisy, "w", "--log-format", "json", "--log-level", "debug")
    noisy.interleave.options(id="both").map(["a", "b"]).results(WAIT)
    records = list(map(json.loads, log_of_talk(live, worker, "two\nlines")))
    said = [(each.get("task_id"), each["logger"], each["message"]) for each in records]
    assert {
        ("t-1", "shop", "logged two\nlines"),
        ("t-1", "shop", "too quiet"),
        ("t-1", "stderr", "complained two"),
    } <= set(said)
    for task_id, word in (("both.0", "a"), ("both.1", "b")):
        assert " ".join(text for each, _, text in said if each == task_id).split() == [word] * 2
    assert list(records[-1]) == [
        *("time", "level", "logger", "message", "task_id", "attempt", "worker")
    ]
    assert "leads" in json.loads(scheduler.log_text().splitlines()[0])["message"]


@pytest.mark.slow
def test_an_apps_own_logging_is_kept_and_its_lines_get_the_id(live):
    app = live.folder / "own.py"
    app.write_text(
        "import logging\nlogging.basicConfig(level='INFO', format='own: %(message)s')\n"
        "from tests.apps.noisy import app\n"
    )
    live.use(noisy.app)
    live.scheduler(wait=False)
    lines = log_of_talk(live, live.worker(str(app), "w", env={"PYTHONPATH": "."}), "it")
    assert [line.partition("INFO    ")[2] for line in lines if "logged" in line] == [
        "[t-1] own: logged it"
    ]
