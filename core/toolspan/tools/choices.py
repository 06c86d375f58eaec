"""A parameter whose allowed values differ from one conversation, and one step, to the next."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence, Set
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import PydanticCustomError, core_schema, to_json, to_jsonable_python

from toolspan.tools.options import check_context_function
from toolspan.tools.schema import Schema, kinds_of, map_children
from toolspan.types.context import RunContext
from toolspan.types.errors import DefinitionError

log = logging.getLogger("toolspan")

_MARK = "x-choices"
_NONE_ALLOWED = "No value is allowed at the moment."
_MAX_LISTED = 50  # In a refusal. The schema lists them all.

# Users' own models may have such a field too, so outside a tool call it must do nothing.
_found: ContextVar[list["Choices"] | None] = ContextVar("found_choices", default=None)
_context: ContextVar[RunContext[Any] | None] = ContextVar("choices_context", default=None)


class Choices:
    """In `Annotated`: the values that are allowed now. The model is shown them at each step.

    Args:
        function: A sync function of the context that gives the values. Of a dict, the keys count.
    """

    def __init__(self, function: Callable[[RunContext[Any]], Iterable[Any]]) -> None:
        wanted = "a sync function of the context, such as `lambda ctx: ctx.userdata.slots`"
        check_context_function("Choices", function, wanted)
        self.function = function

    def allowed(self, ctx: RunContext[Any]) -> list[Any]:
        """The values as JSON data."""
        values = self.function(ctx)
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise DefinitionError(f"The function of Choices must give a list, not {values!r}.")
        allowed: list[Any] = list(values)
        if is_text := set(map(type, allowed)) == {str}:  # The usual case needs no conversion.
            allowed = list(dict.fromkeys(allowed))
        else:
            allowed = list({to_json(each): each for each in to_jsonable_python(allowed)}.values())
        # A set's order differs between processes, and the prompt must not. A dict's keys are a
        # Set too, which has `mapping`, and they keep the dict's order.
        if isinstance(values, Set) and not hasattr(values, "mapping"):
            allowed.sort(key=None if is_text else to_json)
        return allowed

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_after_validator_function(self._check, handler(source))

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> Schema:
        if (found := _found.get()) is None:
            return dict(handler(schema))
        found.append(self)
        return {**handler(schema), _MARK: len(found) - 1}

    def _check(self, value: Any) -> Any:
        if value is None or (ctx := _context.get()) is None:
            return value
        try:
            with checking_choices(None):
                allowed = self.allowed(ctx)
                refused = list(_not_among(allowed, value))
        except Exception as error:  # Pydantic would show a ValueError's text to the model.
            raise RuntimeError("The function of Choices raised.") from error
        if refused:
            raise PydanticCustomError("choices", "{why}", {"why": _refusal(refused[0], allowed)})
        return value


def _not_among(allowed: list[Any], value: Any) -> Iterator[Any]:
    """The value if it is not allowed, or of a list, the items that are not."""
    sent = to_jsonable_python(value)
    if sent in allowed:
        return
    if isinstance(sent, list) and isinstance(value, Collection):
        for item in value:
            yield from _not_among(allowed, item)
    elif not any(_is_spelling_of(value, each) for each in allowed):
        yield sent


def _is_spelling_of(value: Any, choice: Any) -> bool:
    """The function may give "09:00" for a `time`, or a dict's numeric keys for a `str`."""
    kind: Any = type(value)
    try:
        return bool(_reader(kind).validate_python([choice]) == [value])
    except (ValidationError, PydanticUserError):
        return False


@lru_cache
def _reader(kind: Any) -> TypeAdapter[Any]:
    # In a list, because a model by itself takes no config.
    return TypeAdapter(list[kind], config={"coerce_numbers_to_str": True})


def _refusal(value: Any, allowed: list[Any]) -> str:
    if not allowed:
        return _NONE_ALLOWED
    texts = [to_json(each).decode() for each in allowed]
    if len(texts) <= _MAX_LISTED:
        return f"must be one of {', '.join(texts)}"
    nearest = get_close_matches(to_json(value).decode()[:200], texts, n=10, cutoff=0)
    return f"must be one of the {len(texts)} allowed values. The nearest are {', '.join(nearest)}"


@contextmanager
def checking_choices(ctx: RunContext[Any] | None) -> Iterator[None]:
    """Validation in here refuses what this conversation does not allow."""
    token = _context.set(ctx)
    try:
        yield
    finally:
        _context.reset(token)


def find_choices(make_schema: Callable[[], Schema]) -> tuple[Schema, list[Choices]]:
    """A schema with the place of each `Choices` marked, for `with_values`, and those choices."""
    found: list[Choices] = []
    token = _found.set(found)
    try:
        return make_schema(), found
    finally:
        _found.reset(token)


def current_values(choices: Sequence[Choices], ctx: RunContext[Any]) -> list[list[Any]]:
    """The values that each one allows now. One that raises allows none, so the talk can go on."""
    values = []
    for each in choices:
        try:
            values.append(each.allowed(ctx))
        except Exception:
            log.exception("The function of Choices raised, so no value is allowed")
            values.append([])
    return values


def with_values(marked: Schema, values: Sequence[list[Any]] | None) -> Schema:
    """The schema with those values in the marked places, or with None, with the marks removed."""
    schema = map_children(marked, lambda child: with_values(child, values))
    index = schema.pop(_MARK, None)
    return schema if index is None or values is None else _limited(schema, values[index])


def _limited(schema: Schema, allowed: list[Any]) -> Schema:
    if not allowed:  # Providers refuse an empty enum.
        text = "\n".join(filter(None, [schema.get("description"), _NONE_ALLOWED]))
        return schema | {"description": text}
    if kinds_of(schema) == ["null"]:
        return schema
    if "anyOf" in schema:
        return schema | {"anyOf": [_limited(each, allowed) for each in schema["anyOf"]]}
    if "array" in kinds_of(schema) and not all(isinstance(each, list) for each in allowed):
        return schema | {"items": _limited(schema["items"], allowed)}
    if schema.get("type") == "string" and set(map(type, allowed)) == {str}:
        return schema | {"enum": allowed}
    return schema | {"enum": [_spelt_for(schema.get("type"), each) for each in allowed]}


def _spelt_for(kind: Any, value: Any) -> Any:
    """No value could fit an enum of numbers on a string, or the other way round."""
    if kind == "string" and type(value) in (int, float):
        return str(value)
    if kind in ("integer", "number") and isinstance(value, str):
        with suppress(ValueError):
            return int(value) if kind == "integer" else float(value)
    return value
