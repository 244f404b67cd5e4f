"""Arguments and results as msgpack. Richer types travel as plain data; annotations restore them."""

import dataclasses
import enum
import ipaddress
import os
from collections import deque
from datetime import date, time, timedelta
from decimal import Decimal
from pathlib import PurePath
from typing import Any
from uuid import UUID

import msgpack
import pydantic
import pydantic_core

from shunter_protocol.errors import InvalidInput
from shunter_protocol.units import about_bytes, parse_bytes

DEFAULT_LIMIT = "16Mi"
_BIG_INTEGER = 1  # an extension type: big-endian two's complement
_AS_TEXT = (UUID, Decimal, PurePath, ipaddress.IPv4Address, ipaddress.IPv6Address)


def limit_bytes(given: object = None) -> int:
    return parse_bytes("max_payload", given or os.environ.get("SHUNTER_MAX_PAYLOAD", DEFAULT_LIMIT))


def _plain(value: Any) -> Any:
    if isinstance(value, int):
        size = value.bit_length() // 8 + 1
        return msgpack.ExtType(_BIG_INTEGER, value.to_bytes(size, signed=True))
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, set | frozenset | deque):
        return list(value)
    if isinstance(value, date | time | timedelta):
        return pydantic_core.to_jsonable_python(value)
    if isinstance(value, (*_AS_TEXT, pydantic.AnyUrl)):
        return str(value)
    if isinstance(value, pydantic.BaseModel):
        return value.model_dump(round_trip=True, by_alias=False)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
    raise TypeError(
        f"a value of type {type(value).__qualname__} is not data: "
        "pass plain values, a dataclass or a pydantic model"
    )


def pack(value: object, what: str, limit: int) -> bytes:
    try:
        payload = msgpack.packb(value, default=_plain, unicode_errors="surrogateescape")
    except (TypeError, ValueError, RecursionError) as error:
        cause = "it is nested too deep" if "recursion" in str(error) else error
        raise InvalidInput(f"{what} can't be sent: {cause}") from None
    if len(payload) > limit:
        raise InvalidInput(
            f"{what} can't be sent: {about_bytes(len(payload))} is over the limit of "
            f"{about_bytes(limit)}. Pass a path or a key instead, or raise max_payload"
        )
    return payload


def _extension(code: int, data: bytes) -> int:
    if code != _BIG_INTEGER:
        raise ValueError(f"unknown msgpack extension type {code}")
    return int.from_bytes(data, signed=True)


def _hashable(key: Any) -> Any:
    return tuple(map(_hashable, key)) if isinstance(key, list) else key


def _mapping(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    return {_hashable(key): value for key, value in pairs}


def unpack(payload: bytes) -> Any:
    try:
        return msgpack.unpackb(
            payload, strict_map_key=False, ext_hook=_extension, unicode_errors="surrogateescape"
        )
    except TypeError:  # a tuple was a key; the hook is too slow for every map
        return msgpack.unpackb(
            payload,
            strict_map_key=False,
            ext_hook=_extension,
            unicode_errors="surrogateescape",
            object_pairs_hook=_mapping,
        )


def to_json(value: object) -> bytes:
    """Unpacked data as JSON, which has no bytes, NaN or infinity."""
    try:
        return pydantic_core.to_json(value, bytes_mode="base64", inf_nan_mode="strings")
    except ValueError as error:
        raise InvalidInput(f"the result can't be written as JSON: {error}") from None
