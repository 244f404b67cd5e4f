"""Services on a real Redis and real processes."""

import json
import signal
import sys

import psutil

from shunter._inspect import services
from tests.apps import serving
from tests.services.scene import DELAYS_MS, WAIT, Scene, starts
from tests.support.waiting import until


def test_a_service_lands_in_range_fails_over_and_leaves_a_slow_link(live):
    with Scene(live, move_after="500ms") as scene:
        assert all(scene.measured()[name] >= least for name, least in DELAYS_MS.items())
        placed = scene.start_on_a_full_cluster()
        assert {placed["host"], placed["backup"]} == {"near-1", "near-2"}
        assert live.inspect(services.reserves) == {
            placed["backup"]: {
                "cpu": 1,
                "memory": 0,
                "gpu": 0,
                "resources": {},
                "services": ["cam"],
            }
        }
        scene.kill_host()
        assert starts(scene.log)[-1][0] == placed["backup"]
        until(lambda: "unprotected: no worker but" in serving.app.service_handle("cam").why(), WAIT)

        scene.set_delay("far", 10)
        scene.set_delay(placed["backup"], 250)
        assert live.cli("tasks", "cancel", "--name", "filler").returncode == 0
        until(lambda: starts(scene.log)[-1][0] == "far", WAIT, "the move")
        assert len(starts(scene.log)) == 3


def test_services_are_started_restarted_listed_and_stopped(live, tmp_path):
    def rows():
        return {row["id"]: row for row in live.inspect(services.listing)}

    def cli(*arguments):
        done = live.cli(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    live.use(serving.app)
    log, table = tmp_path / "starts", tmp_path / "delays.csv"
    handle = serving.watch.options(id="cam", near="gate", within="5ms").start(log, fails=1)
    leader = live.scheduler(wait=False)
    live.worker(serving, "a", "--allow-commands")
    until(lambda: "cam" in rows() and "gate is unknown" in handle.why(), WAIT)
    table.write_text("from,a\ngate,4.5\n")
    cli("delays", "load", table)
    cli(
        "run",
        "--service",
        "--id",
        "idle",
        "--",
        sys.executable,
        "-c",
        "__import__('time').sleep(600)",
    )
    until(lambda: len(starts(log)) == 2 and rows()["idle"]["state"] == "running", WAIT)
    assert rows()["cam"]["last_error"] == "ValueError: the camera is off"

    leader.send_signal(signal.SIGTERM)
    live.scheduler(wait=False)
    serving.watch.options(id="cam", near="gate", within="5ms").start(log, fails=1)
    cli("services", "stop", "idle")
    until(lambda: "idle" not in rows(), WAIT)
    [row] = json.loads(cli("services", "list", "--json"))
    assert (row["id"], row["state"], row["host"], row["starts"]) == ("cam", "running", "a", 2)
    serving.app.service_handle("cam").stop()
    until(lambda: not rows() and not live.status()["workers"][0]["busy_slots"], WAIT)
    assert psutil.pid_exists(starts(log)[-1][1]), "it ended by itself, so its executor lives on"
