"""A task's function, with its arguments and result converted as its annotations say."""

import inspect
from collections.abc import Callable, Container
from functools import cached_property
from typing import TYPE_CHECKING, Any

from shunter_protocol import payloads
from shunter_protocol.errors import InvalidInput

if TYPE_CHECKING:
    from shunter._annotations import Converter

_Plan = list[tuple[int | str, type | None, Callable[[Any], Any]]]
MOST_PLANS = 256


class Function:
    def __init__(
        self, name: str, call: Callable[..., Any], retry_on: tuple[type[BaseException], ...] = ()
    ) -> None:
        self.name = name
        self.call = call
        self.retry_on = retry_on or (Exception,)
        self.is_async = inspect.iscoroutinefunction(call)
        self._signature = inspect.signature(call)
        self._plans: dict[object, _Plan] = {}
        self._converters: dict[str, Converter | None] = {}

    def unpack_arguments(self, payload: bytes) -> tuple[list[Any], dict[str, Any]]:
        return self.converted(*payloads.unpack(payload))

    def converted(
        self, args: list[Any], kwargs: dict[str, Any], as_they_are: Container[int | str] = ()
    ) -> tuple[list[Any], dict[str, Any]]:
        pattern = (len(args), *kwargs) if kwargs else len(args)
        if (plan := self._plans.get(pattern)) is None:
            plan = self._plan(len(args), list(kwargs))
            if len(self._plans) < MOST_PLANS:
                self._plans[pattern] = plan
        for place, exact, convert in plan:
            values: Any = args if type(place) is int else kwargs
            if type(values[place]) is not exact and place not in as_they_are:
                values[place] = convert(values[place])
        return args, kwargs

    def unpack_result(self, payload: bytes) -> Any:
        value = payloads.unpack(payload)
        converter = self._convert_result
        return (
            converter.convert(value) if converter and type(value) is not converter.exact else value
        )

    def _plan(self, positional: int, keywords: list[str]) -> _Plan:
        """Binds each argument's place instead of its value, to learn which parameter gets it."""
        try:
            bound = self._signature.bind(*range(positional), **{name: name for name in keywords})
        except TypeError as error:
            raise InvalidInput(
                f"{self.name}{self._signature} can't be called like that: {error}"
            ) from None
        plan: _Plan = []
        for name, taken in bound.arguments.items():
            if converter := self._convert_argument(name):
                places = taken if isinstance(taken, tuple | dict) else [taken]
                plan += [(place, *converter) for place in places]
        return plan

    def _convert_argument(self, name: str) -> "Converter | None":
        if name not in self._converters:
            annotation = self._signature.parameters[name].annotation
            self._converters[name] = self._converter(f"argument {name}", annotation)
        return self._converters[name]

    @cached_property
    def _convert_result(self) -> "Converter | None":
        return self._converter("the result", self._signature.return_annotation)

    def _converter(self, what: str, annotation: Any) -> "Converter | None":
        if annotation is inspect.Signature.empty:
            return None
        from shunter._annotations import converter_for  # not at the top: pydantic is slow to import

        return converter_for(annotation, self.call, what, self.name)
