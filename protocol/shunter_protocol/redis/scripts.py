"""The Lua files, each joined to the shared files that its `-- uses:` line names."""

import hashlib
import re
from functools import cache
from importlib.resources import files
from typing import NamedTuple


class Script(NamedTuple):
    source: str
    sha: str


def _read(name: str) -> str:
    return (files(__package__) / "lua" / f"{name}.lua").read_text(encoding="utf-8")


@cache
def script(name: str) -> Script:
    shebang, _, body = _read(name).partition("\n")
    uses = re.search(r"^-- uses: (.*)$", body, re.MULTILINE)
    shared = [_read(f"shared/{part}") for part in ["base", *(uses[1].split() if uses else [])]]
    source = "\n".join([shebang, *shared, body])
    return Script(source, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest())
