"""Arguments and results as msgpack. Richer types travel as plain data; annotations restore them."""

import base64
import dataclasses
import enum
import ipaddress
import json
import math
import os
from collections import deque
from collections.abc import Callable
from datetime import date, time, timedelta
from decimal import Decimal
from pathlib import PurePath
from typing import Any, NoReturn
from uuid import UUID

import msgpack

from shunter_protocol.errors import InvalidInput
from shunter_protocol.units import about_bytes, parse_bytes

DEFAULT_LIMIT = "16Mi"
_BIG_INTEGER = 1  # an extension type: big-endian two's complement
_REFERENCE = 2  # another: a task's id, which stands for its result
_MOST_BITS_IN_JSON = 14_000  # Python refuses to write or read more than 4,300 digits
_KEPT_BUFFER_BYTES = 256 * 1024
SCALARS = frozenset({int, str, float, bool, bytes, type(None)})  # they come back as they went
_idle_packers: list[msgpack.Packer] = []
_AS_TEXT = (UUID, Decimal, PurePath, ipaddress.IPv4Address, ipaddress.IPv6Address)


def limit_bytes(given: object = None) -> int:
    return parse_bytes("max_payload", given or os.environ.get("SHUNTER_MAX_PAYLOAD", DEFAULT_LIMIT))


class Referable:
    """Stands, among arguments, for the result of one task or a list of several."""

    __slots__ = ()

    def _referent(self) -> str | list[str]:
        raise NotImplementedError


def _plain(value: Any, parents: list[str] | None = None) -> Any:
    if isinstance(value, Referable):
        if parents is None:
            raise TypeError("it holds handles: return one handle, of a task that takes the others")
        ids = value._referent()
        parents += [ids] if isinstance(ids, str) else ids
        return _reference(ids) if isinstance(ids, str) else list(map(_reference, ids))
    # Not at the top: they are a third of the time that `import shunter` would take.
    import pydantic
    import pydantic_core

    if isinstance(value, int):
        size = value.bit_length() // 8 + 1
        return msgpack.ExtType(_BIG_INTEGER, value.to_bytes(size, signed=True))
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, set | frozenset | deque | range):
        return list(value)
    if isinstance(value, date | time | timedelta):
        return pydantic_core.to_jsonable_python(value)
    if isinstance(value, (*_AS_TEXT, pydantic.AnyUrl)):
        return str(value)
    if isinstance(value, pydantic.BaseModel):
        return value.model_dump(round_trip=True, by_alias=False)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(
        f"a value of type {type(value).__qualname__} is not data: "
        "pass plain values, a dataclass or a pydantic model"
    )


def _reference(task_id: str) -> msgpack.ExtType:
    return msgpack.ExtType(_REFERENCE, task_id.encode())


def pack(value: object, what: str, limit: int, parents: list[str] | None = None) -> bytes:
    """The ids of the handles in `value` are added to `parents`. Without it, they are refused."""
    # Making a packer takes ten times as long as packing a small value.
    try:
        packer = _idle_packers.pop()
    except IndexError:
        packer = msgpack.Packer(unicode_errors="surrogateescape")
    try:
        payload = packer.pack(value)
        if len(payload) <= _KEPT_BUFFER_BYTES:
            _idle_packers.append(packer)
    except (TypeError, ValueError, OverflowError, RecursionError):
        payload = _pack_richer(value, what, parents)
    if len(payload) > limit:
        raise InvalidInput(
            f"{what} can't be sent: {about_bytes(len(payload))} is over the limit of "
            f"{about_bytes(limit)}. Pass a path or a key instead, or raise max_payload"
        )
    return payload


def _pack_richer(value: object, what: str, parents: list[str] | None) -> bytes:
    try:
        return msgpack.packb(
            value, default=lambda each: _plain(each, parents), unicode_errors="surrogateescape"
        )
    except (TypeError, ValueError, RecursionError) as error:
        cause = "it is nested too deep" if "recursion" in str(error) else error
        raise InvalidInput(f"{what} can't be sent: {cause}") from None


def _named(task_id: str) -> object:
    return {"result_of": task_id}


def _hashable(key: Any) -> Any:
    return tuple(map(_hashable, key)) if isinstance(key, list) else key


def _mapping(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    return {_hashable(key): value for key, value in pairs}


def _refuse_extension(code: int, data: bytes) -> NoReturn:
    raise ValueError


def unpack_plain(payload: bytes) -> Any:
    """Quicker than `unpack`, but raises `ValueError` on handles, odd keys and the like."""
    return msgpack.unpackb(payload, ext_hook=_refuse_extension)


def unpack(payload: bytes, result_of: Callable[[str], object] = _named) -> Any:
    def extension(code: int, data: bytes) -> object:
        if code == _REFERENCE:
            return result_of(data.decode())
        if code == _BIG_INTEGER:
            return int.from_bytes(data, signed=True)
        raise ValueError(f"unknown msgpack extension type {code}")

    try:
        return msgpack.unpackb(
            payload, strict_map_key=False, ext_hook=extension, unicode_errors="surrogateescape"
        )
    except TypeError:  # a tuple was a key; the hook is too slow for every map
        return msgpack.unpackb(
            payload,
            strict_map_key=False,
            ext_hook=extension,
            unicode_errors="surrogateescape",
            object_pairs_hook=_mapping,
        )


def to_json(value: object) -> bytes:
    """Unpacked data as JSON, which has no bytes, NaN or infinity, and only text for keys."""
    try:
        text = json.dumps(_for_json(value), ensure_ascii=False, separators=(",", ":"))
    except (ValueError, TypeError, RecursionError) as error:
        raise InvalidInput(f"the result can't be written as JSON: {error}") from None
    return text.encode(errors="backslashreplace")  # a lone surrogate becomes its JSON escape


def _for_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {_key_for_json(key): _for_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_for_json, value))
    if isinstance(value, int) and value.bit_length() > _MOST_BITS_IN_JSON:
        return hex(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def _key_for_json(key: Any) -> Any:
    if isinstance(key, tuple):
        return ",".join(str(_key_for_json(part)) for part in key)
    return _for_json(key)
