"""Writes that more than one kind of process makes."""

import hashlib
import json
from collections.abc import Iterable
from itertools import chain

from shunter_protocol import codec
from shunter_protocol.messages import Bundle, Definition, Registered
from shunter_protocol.options import queue_id
from shunter_protocol.redis.link import Link
from shunter_protocol.requests import Submission


def submission_for_lua(link: Link, submission: Submission, *, accepted: bool) -> dict[str, object]:
    """The argument of `create` in shared/create.lua."""
    options = submission.options
    fields = dict(options.fields, name=submission.task)
    if submission.resolved:
        fields["queue"] = queue_id(submission.task, options)
    if submission.due_at:
        fields["due_at"] = str(submission.due_at)
    if submission.reply_to:
        fields["reply_to"] = submission.reply_to
    return {
        "task": submission.task,
        "options": options.text,
        "resolved": submission.resolved,
        "due_at": submission.due_at,
        "fields": flat(fields),
        "ids": submission.ids,
        "arguments": [link.carried(each, accepted=accepted) for each in submission.arguments],
    }


def flat(fields: dict[str, str]) -> list[str]:
    return list(chain.from_iterable(fields.items()))


def publish_catalog(link: Link, definitions: Iterable[Definition], *, force: bool) -> bool:
    """False if this catalog was published before, since then old code has merely restarted."""
    ordered = sorted(definitions, key=lambda definition: definition.name)
    if not ordered:
        return False
    entries = {
        each.name: json.dumps({"options": each.options, "is_async": each.is_async}, sort_keys=True)
        for each in ordered
    }
    version = hashlib.sha256(json.dumps(entries).encode()).hexdigest()[:20]
    return bool(
        link.run("register", version, force, flat(entries), codec.pack(Registered(ordered)))
    )


def bundle_for_lua(bundle: Bundle, ids: list[str] | None = None) -> dict[str, object]:
    """What `waits_for` in shared/base.lua needs, and the ids."""
    ids = bundle.ids if ids is None else ids
    return {"ids": ids, "last_at": bundle.last_at, "attempt": bundle.attempt}
