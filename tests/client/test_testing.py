import asyncio
from datetime import datetime

import psutil
import pytest

from shunter import InvalidInput, ShunterError, TaskFailed, testing
from tests.apps import annotated, everyday
from tests.apps.everyday import add, add_async, app, asks_again, declared, echo, flaky, whoami
from tests.support.everyday import WAIT
from tests.support.live import ROOT


def test_inline_runs_every_kind_of_submit_here():
    async def awaited():
        return await (await add_async.submit_async(1)), add_async.submit(2).result()

    with testing.inline(app):
        assert add.map([1, 2]).results() == [2, 3]
        assert app.signature("add").submit(1, b=2).result() == 3
        assert asyncio.run(awaited()) == (2, 3)
        assert whoami.options(id="me").submit().result()["id"] == "me"
        assert app.handle(everyday.delegate.submit(1).result()).result() == 2


def test_inline_passes_values_through_the_codec():
    with testing.inline(app):
        assert echo.submit((1, {2})).result() == [1, [2]]
        with pytest.raises(InvalidInput):
            echo.submit(object())
        with pytest.raises(TaskFailed, match="is not data"):
            everyday.produce.submit("object").result()


def test_inline_retries_without_waiting():
    with testing.inline(app):
        assert flaky.options(retries=2, backoff="1h").submit(2).result() == 3
        assert asks_again.submit(3, "1h").result() == 4
        assert flaky.options(retries=2).submit(3).state() == "failed"
        assert flaky.options(retries=2).submit(1, "ValueError").state() == "failed"


def test_capture_records_and_runs_nothing():
    with testing.capture(app) as calls:
        handle = app.signature("declared").options(retries=7, id="one").submit()
        everyday.divide.map([0])
        with pytest.raises(ShunterError, match="never runs"):
            handle.result()
    assert [(call.task, call.args) for call in calls] == [("declared", ()), ("divide", (0,))]
    assert (calls[0].id, calls[0].options["retries"], calls[0].options["timeout"]) == (
        "one",
        "7",
        "1m",
    )


def test_capture_gives_arguments_as_the_task_would_get_them():
    with testing.capture(annotated.app) as calls:
        annotated.TASKS["datetime"].submit(value="2030-01-31T00:00:00")
    assert calls[0].kwargs == {"value": datetime(2030, 1, 31)}


def test_a_throwaway_cluster_places_for_real_and_leaves_nothing(monkeypatch):
    monkeypatch.chdir(ROOT)
    before = set(psutil.Process().children(recursive=True))
    workers = [["--name", "eu", "--cpu", "1", "--label", "zone=eu"], ["--cpu", "1"]]
    with testing.cluster(app, everyday.__name__, workers):
        assert declared.submit().result(WAIT) == "eu"
        started = set(psutil.Process().children(recursive=True)) - before
    assert started
    assert everyday.survivors([process.pid for process in started]) == []


def test_a_throwaway_cluster_says_why_it_did_not_start():
    with pytest.raises(ShunterError, match="there is no module absent"):
        testing.cluster(app, "absent").__enter__()
