"""What an operator can do to tasks and workers."""

from collections.abc import Iterator

from shunter_protocol import codec
from shunter_protocol.messages import Drain, DrainIfIdle, State
from shunter_protocol.names import random_id
from shunter_protocol.redis.link import Link
from shunter_protocol.redis.writes import tell

IDS_PER_CALL = 500


def _pieces(ids: list[str]) -> Iterator[list[str]]:
    return (ids[start : start + IDS_PER_CALL] for start in range(0, len(ids), IDS_PER_CALL))


def cancel(link: Link, ids: list[str]) -> list[State | None]:
    """Each task's state afterwards, or None if it is unknown."""
    replies = (link.run("cancel", some) for some in _pieces(ids))
    return [state and state.decode() for states in replies for state in states]


def retry(link: Link, ids: list[str]) -> list[bool]:
    """For each task, whether it had failed or been cancelled and now waits again."""
    token = random_id()
    return [bool(done) for some in _pieces(ids) for done in link.run("retry", some, token)]


def drain(link: Link, worker_name: str, *, only_if_idle: bool = False) -> bool:
    """False if there is no such worker."""
    if only_if_idle:  # which only the leader knows for sure
        tell(link, DrainIfIdle(worker_name))
        return bool(link.call("HEXISTS", link.keys.workers, worker_name))
    return bool(link.run("drain", worker_name, codec.pack(Drain("an operator asked for it"))))
