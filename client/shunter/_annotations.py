"""Builds what turns plain data into the type that an annotation names."""

import sys
import types
import typing
from collections.abc import Callable
from typing import Any

import pydantic
import typing_extensions

_CONFIG = pydantic.ConfigDict(arbitrary_types_allowed=True)


def validator_for(kind: Any) -> Callable[[Any], Any]:
    """The place in each of its errors starts with an index that is not the caller's."""
    if sys.version_info < (3, 12):
        kind = _with_backported_typed_dicts(kind, ())
    # In a tuple, because pydantic takes no config for a model or dataclass that stands alone.
    adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(tuple[kind], config=_CONFIG)
    adapter.rebuild()  # raises if a class refers to a name that is not defined
    validate = adapter.validator.validate_python
    return lambda value: validate((value,), strict=False, by_name=True, by_alias=True)[0]


def _with_backported_typed_dicts(kind: Any, enclosing: tuple[Any, ...]) -> Any:
    """Before Python 3.12, pydantic takes only the TypedDict of typing_extensions."""
    if typing.is_typeddict(kind):
        if kind in enclosing:
            return dict[str, Any]
        fields = {
            name: _with_backported_typed_dicts(field, (*enclosing, kind))
            for name, field in typing.get_type_hints(kind, include_extras=True).items()
        }
        make: Any = typing_extensions.TypedDict
        for name in kind.__required_keys__:
            if typing.get_origin(fields[name]) not in (typing.Required, typing.NotRequired):
                fields[name] = typing.Required[fields[name]]
        return make(kind.__name__, fields, total=False)
    parts = typing.get_args(kind)
    changed = tuple(_with_backported_typed_dicts(part, enclosing) for part in parts)
    if all(new is old for new, old in zip(changed, parts, strict=True)):
        return kind
    origin: Any = typing.get_origin(kind)
    origin = typing.Union if origin is types.UnionType else origin
    return origin[changed if len(changed) > 1 else changed[0]]
