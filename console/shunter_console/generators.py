"""Commands about generators and schedules."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

from shunter_console.flags import Json, Namespace, Url, connect
from shunter_console.output import local_time, say, say_json, say_table
from shunter_protocol.errors import InvalidInput
from shunter_protocol.messages import Paused, RunWanted

if TYPE_CHECKING:
    from shunter_protocol.redis.link import Link

Which = Annotated[
    str, Argument(metavar="ID", help="An id from the list, or a name for all.", show_default=False)
]


def list_generators(as_json: Json = False, url: Url = None, namespace: Namespace = None) -> None:
    """List generators and schedules, highest rank first."""
    from shunter._inspect.generators import listing

    with connect(url, namespace) as link:
        rows = listing(link)
    header = ["id", "state", "rank", "schedule", "last run", "next run", "missed", "last error"]
    say_json(rows) if as_json else say_table(header, map(_cells, rows))


def _cells(row: dict[str, Any]) -> list[object]:
    return [
        *(row["id"], row["state"], row["rank"] and f"{row['rank']:.3g}"),
        " ".join(f"{name}={value}" for name, value in (row["schedule"] or {}).items()),
        *(local_time(row["last_run_at"]), local_time(row["next_run_at"])),
        *(row["missed"] or "", row["last_error"]),
    ]


def _matching(link: "Link", which: str) -> list[dict[str, Any]]:
    """None is a match too, for a generator that is registered but was never started."""
    from shunter._inspect.generators import listing
    from shunter_protocol.redis import reads

    rows = [row for row in listing(link) if which in (row["id"], row["name"])]
    names = [each.name for each in reads.catalog(link) if "is_generator" in each.options]
    if not rows and which not in names:
        raise InvalidInput(f"there is no generator {which}: see `shunter generators list`")
    return rows


def pause(
    which: Which, as_json: Json = False, url: Url = None, namespace: Namespace = None
) -> None:
    """Pull it no further, and skip its ticks. What it has yielded goes on."""
    from shunter_protocol.redis.writes import tell

    with connect(url, namespace) as link:
        _matching(link, which)
        tell(link, Paused(f"generator {which}", True))
    say_json({"paused": which}) if as_json else say(f"paused {which}")


def resume(
    which: Which, as_json: Json = False, url: Url = None, namespace: Namespace = None
) -> None:
    """Undo a pause."""
    from shunter_protocol.redis.writes import tell

    with connect(url, namespace) as link:
        for each in dict.fromkeys([which, *(row["id"] for row in _matching(link, which))]):
            tell(link, Paused(f"generator {each}", False))
        if still := [row for row in _matching(link, which) if row["state"] == "paused"]:
            raise InvalidInput(f"all of {still[0]['name']} is paused: resume it by that name")
    say_json({"resumed": which}) if as_json else say(f"resumed {which}")


def run(which: Which, as_json: Json = False, url: Url = None, namespace: Namespace = None) -> None:
    """Start a run now, or as soon as the current one has ended. The schedule stays as it is."""
    from shunter import App
    from shunter_protocol.names import random_id
    from shunter_protocol.redis.writes import tell

    with connect(url, namespace) as link:
        rows = _matching(link, which)
        if any(row["state"] == "paused" for row in rows):
            raise InvalidInput(f"{which} is paused: `shunter generators resume {which}` first")
        started = [row["id"] for row in rows if row["schedule"]]
        for schedule in started:
            tell(link, RunWanted(schedule))
    if not started and any(row["name"] != which for row in rows):
        raise InvalidInput(f"{which} is one run, not a schedule: give the generator's name")
    if not started:
        signature = App(url, namespace).signature(which).options(id=f"{which}-{random_id()[:12]}")
        started = [signature.submit().id]
    say_json({"started": started}) if as_json else say(f"started {', '.join(started)}")


def stop(which: Which, as_json: Json = False, url: Url = None, namespace: Namespace = None) -> None:
    """Remove a schedule, or end a generator. What it has yielded goes on."""
    from shunter import App

    with connect(url, namespace) as link:
        stopped = [row["id"] for row in _matching(link, which) if row["state"] != "done"]
    app = App(url, namespace)
    for each in stopped:
        app.generator_handle(each).stop()
    say_json({"stopped": stopped}) if as_json else say(f"stopped {', '.join(stopped) or 'nothing'}")
