"""Unequal workers: where tasks go, and what their executors see."""

import pytest

from tests.apps import everyday
from tests.apps.everyday import hold, whoami
from tests.support.everyday import WAIT, explained
from tests.support.live import Live


@pytest.fixture(scope="module", autouse=True)
def cluster(server, tmp_path_factory):
    with Live(server.url, tmp_path_factory.mktemp("cluster")) as live:
        live.use(everyday.app)
        live.scheduler(wait=False)
        flags = ("--memory", "1Gi", "--gpu", "0", "--label", "zone=eu", "--resource", "licence=1")
        live.worker(everyday, "small", *flags, "--recycle-after", "3", cpu=1)
        flags = ("--memory", "8Gi", "--gpu", "2", "--label", "zone=us")
        live.worker(everyday, "large", *flags, cpu=3, env={"CUDA_VISIBLE_DEVICES": "5,7"})
        yield live


@pytest.mark.parametrize(
    ("options", "worker"),
    [
        ({"memory": "2Gi"}, "large"),
        ({"resources": {"licence": 1}}, "small"),
        ({"require": {"zone": "us"}}, "large"),
        ({"require": {"zone": ["asia", "eu"]}}, "small"),
        ({"require": {"worker": "small"}}, "small"),
        ({"prefer": {"zone": "us"}}, "large"),
        ({"prefer": {"zone": "eu"}}, "small"),
    ],
    ids=str,
)
def test_a_task_goes_where_its_options_say(options, worker):
    assert whoami.options(**options).submit().result(WAIT)["worker"] == worker


def test_a_task_that_fits_nowhere_says_why_and_holds_up_no_other():
    stuck = whoami.options(memory="2Gi", require={"zone": "eu"}, priority="high").submit()
    why = explained(stuck, "0 of 2 workers")
    assert "zone is us, needs eu" in why
    assert "2Gi" in why
    assert whoami.submit().result(WAIT)["attempt"] == 1
    assert stuck.cancel()


def test_an_executor_sees_only_its_cards_and_threads_when_the_app_is_imported(gate):
    def seen(**options):
        own = whoami.options(require={"worker": "large"}, **options).submit().result(WAIT)
        return own["gpus"], own["cards"], own["threads"]

    assert seen(cpu=0.5) == ([], "", "1")
    assert seen(cpu=2.5, gpu=2) == ([0, 1], "5,7", "3")
    hold.options(gpu=0.75).submit(gate.folder)
    gate.reached_by()
    assert seen(gpu=0.5) == ([1], "7", "1")


def test_an_executor_is_replaced_after_recycle_after_tasks():
    task = whoami.options(require={"worker": "small"})
    pids = [handle.result(WAIT)["pid"] for handle in [task.submit() for _ in range(7)]]
    assert max(map(pids.count, pids)) == 3
