"""Builds what turns plain data into the type that an annotation names."""

import inspect
import sys
import types
import typing
from collections.abc import Callable
from typing import Any, NamedTuple

import pydantic
import typing_extensions
from pydantic_core import SchemaError

from shunter_protocol.errors import InvalidInput, shown

_EXACT = (int, str, float, bool, bytes)
_CONFIG = pydantic.ConfigDict(arbitrary_types_allowed=True)


class Converter(NamedTuple):
    exact: type | None  # a value of this type needs no converting
    convert: Callable[[Any], Any]


def converter_for(
    annotation: Any, function: Callable[..., Any], what: str, task: str
) -> Converter | None:
    """None where the annotation says nothing that can be checked."""
    try:
        holder = types.SimpleNamespace(__annotations__={"value": annotation})
        names = getattr(inspect.unwrap(function), "__globals__", {})
        kind = typing.get_type_hints(holder, names, include_extras=True)["value"]
        if kind in (Any, object, type(None)):
            return None
        validate = _validator_for(kind)
    except SchemaError:  # a protocol
        return None
    except (NameError, AttributeError, TypeError, pydantic.PydanticUserError) as error:
        # Going on without it would hand the task a dict or a str in place of its type.
        cause = str(error).splitlines()[0].rstrip(".")
        fix = ": import or define it at the top of the module, outside TYPE_CHECKING"
        raise InvalidInput(
            f"the annotation of {what} of {task} can't be used: "
            f"{cause}{fix if isinstance(error, NameError) else ''}"
        ) from None

    def convert(value: Any) -> Any:
        try:
            return validate(value)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            where = "".join(f"[{part!r}]" for part in first["loc"][1:])
            raise InvalidInput(
                f"{what}{where} of {task} is {shown(first['input'])}: {first['msg']}"
            ) from None

    return Converter(kind if kind in _EXACT else None, convert)


def _validator_for(kind: Any) -> Callable[[Any], Any]:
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
