"""Rules for names that end up in keys, lists and terminals."""

import re
import secrets

from shunter_protocol.errors import InvalidInput, shown

LONGEST_NAME = 200
COMMAND_TASK = "shunter.command"
_NAMESPACE = re.compile(r"[A-Za-z0-9_.-]{1,64}")


def check_name(what: str, value: object) -> str:
    """Ids and the names of tasks, workers, groups and labels: printable, with no spaces."""
    if (
        isinstance(value, str)
        and 0 < len(value) <= LONGEST_NAME
        and value.isprintable()
        and " " not in value
    ):
        return value
    raise InvalidInput(
        f"{what}={shown(value)} is not valid: "
        f"write text of 1 to {LONGEST_NAME} printable characters, with no spaces"
    )


def check_namespace(value: str) -> str:
    if not _NAMESPACE.fullmatch(value):
        raise InvalidInput(
            f"namespace={shown(value)} is not valid: "
            'write up to 64 letters, digits, ".", "_" and "-"'
        )
    return value


def random_id() -> str:
    return secrets.token_hex(10)


def topic_of(task_id: str) -> str:
    """The tasks of one `map` share a topic, and so one channel announces them all."""
    return task_id.rpartition(".")[0] or task_id
