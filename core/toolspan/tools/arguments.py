"""From the model's argument text to values of the declared types, or a refusal that says why."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import from_json, to_json
from typing_extensions import TypedDict

from toolspan.tools.choices import Choices, find_choices, with_values
from toolspan.tools.flattening import flattened, without
from toolspan.tools.mending import DATE_FORMATS, Mender, Path
from toolspan.tools.older_drafts import modernised
from toolspan.tools.schema import Schema, compact, map_children, subschemas
from toolspan.types.errors import ToolError
from toolspan.types.limits import MAX_ARGUMENT_CHARACTERS, MAX_ARGUMENT_DEPTH

_MAX_PROBLEMS = 8
_TOO_DEEP = f"they are nested deeper than the limit of {MAX_ARGUMENT_DEPTH} levels"
_QUOTED_NUMBER = re.compile(r'"[-+]?[0-9.]+"')


def _error(reason: str) -> ToolError:
    return ToolError(f"The tool did not run, because of its arguments: {reason}.")


def _error_for_problems(problems: Iterable[tuple[Path, str]]) -> ToolError:
    lines = [
        f"{'.'.join(map(str, path))[:100] or 'arguments'}: {wanted[:2000]}"
        for (path, wanted), _ in zip(problems, range(_MAX_PROBLEMS), strict=False)
    ]
    return _error("; ".join(lines))


class Arguments(ABC):
    """One tool's schema and validator, built once."""

    choices: Sequence[Choices] = ()

    def __init__(self, full_schema: Schema) -> None:
        self._full_schema = full_schema
        self.marked_schema = compact(full_schema)
        """The schema with the place of each of the `choices` marked."""
        self.schema = with_values(self.marked_schema, None) if self.choices else self.marked_schema

    def parse(self, arguments: str | Mapping[str, Any] | None) -> dict[str, Any]:
        """Valid arguments by name. Raises a `ToolError` that tells the model what to change."""
        text = _as_text(arguments)
        if len(text) > MAX_ARGUMENT_CHARACTERS:
            raise _error(f"they are over the size limit of {MAX_ARGUMENT_CHARACTERS:,} characters")
        try:
            value = from_json(text.encode(), allow_inf_nan=False) if text.strip() else None
        except ValueError as error:
            too_deep = "recursion limit" in str(error)
            raise _error(_TOO_DEEP if too_deep else f"they are not valid JSON ({error})") from None
        mender = Mender(self._full_schema)
        try:
            value = mender.mend({} if value is None else value, self._full_schema)
            if not isinstance(value, dict):
                raise _error("they must be one JSON object")
            if mender.problems:
                raise _error_for_problems(mender.problems)
            return self._validate(value)
        except RecursionError:  # JSON text inside JSON text can outgrow the parser's own limit.
            raise _error(_TOO_DEEP) from None

    @abstractmethod
    def _validate(self, mended: dict[str, Any]) -> dict[str, Any]: ...

    @abstractmethod
    def check(self, values: dict[str, Any], changed: Iterable[str]) -> dict[str, Any]:
        """All the values, with those that middleware or a resolver set validated too."""


class _LeanSchema(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: Any, parent_key: str | None = None) -> Any:
        return value


def _adapter(fields: Mapping[str, Any]) -> TypeAdapter[Any]:
    # A TypedDict, since a model would reserve names such as `schema` and `_id`.
    arguments = TypedDict("Arguments", fields)  # type: ignore[misc]
    return TypeAdapter(with_config(ConfigDict(allow_inf_nan=False, extra="forbid"))(arguments))


def _lean(schema: Schema) -> Schema:
    """Drop `additionalProperties: false`, which is implied, and defaults and bounds of infinity."""
    for key in schema.keys() & {"default", "examples", "minimum", "maximum"}:
        if to_json(schema[key]) != to_json(schema[key], inf_nan_mode="null"):
            del schema[key]
    if "properties" in schema and schema.get("additionalProperties") is False:
        del schema["additionalProperties"]
    return map_children(schema, _lean)


def _is_open_record(schema: Schema) -> bool:
    return "properties" in schema and bool(schema.get("additionalProperties"))


def _slow_path_test(schema: Schema) -> Callable[[str], object] | None:
    """A quick test for text that even strict pydantic could misread under this schema.

    It reads true as the choice 1 and "2030" as a timestamp, and lets NaN into a nested model.
    A schema with an open record always takes the slow path. None means that this one never does.
    """
    nodes = list(subschemas(schema))
    if any(map(_is_open_record, nodes)):
        return lambda text: True
    choices = [choice for node in nodes for choice in node.get("enum", [node.get("const")])]
    numbered = any(type(choice) in (int, float) for choice in choices)
    dated = any(node.get("format") in DATE_FORMATS for node in nodes)
    scalars = ("string", "integer", "number", "boolean")
    flat = all(each.get("type") in scalars for each in schema["properties"].values())
    if flat and not (numbered or dated):
        return None
    # A search for one letter is many times quicker than one for a word.
    return lambda text: (
        ("N" in text and "NaN" in text)
        or ("I" in text and "Infinity" in text)
        or (numbered and ("true" in text or "false" in text))
        or (dated and _QUOTED_NUMBER.search(text))
    )


class TypedArguments(Arguments):
    """Arguments described by Python types. The model is not shown the `user_supplied` ones."""

    def __init__(self, fields: Mapping[str, Any], user_supplied: Iterable[str] = ()) -> None:
        self._fields = fields
        self._one_field: dict[str, TypeAdapter[Any]] = {}
        adapter = _adapter(
            {name: kind for name, kind in fields.items() if name not in user_supplied}
        )
        schema, self.choices = find_choices(
            lambda: adapter.json_schema(schema_generator=_LeanSchema)
        )
        super().__init__(_lean(schema))
        self._validate_json = adapter.validator.validate_json

        records = [node for node in subschemas(self._full_schema) if "properties" in node]
        is_open = any(map(_is_open_record, records))
        self._nested_extra: Any = "forbid" if len(records) > 1 and not is_open else None
        self._needs_slow_path = _slow_path_test(self._full_schema)

    def parse(self, arguments: str | Mapping[str, Any] | None) -> dict[str, Any]:
        """Arguments that are right as they stand are parsed and validated in one step."""
        text = arguments if type(arguments) is str else _as_text(arguments)
        if len(text) <= MAX_ARGUMENT_CHARACTERS and not (
            self._needs_slow_path and self._needs_slow_path(text)
        ):
            try:
                return self._validate_json(text, strict=True, extra=self._nested_extra)  # type: ignore[no-any-return]
            except ValidationError:
                pass
        return super().parse(text)

    def _validate(self, mended: dict[str, Any]) -> dict[str, Any]:
        try:
            return self._validate_json(to_json(mended), extra=self._nested_extra)  # type: ignore[no-any-return]
        except ValidationError as error:
            raise invalid_arguments(error) from None

    def check(self, values: dict[str, Any], changed: Iterable[str]) -> dict[str, Any]:
        checked = dict(values)
        for name in changed:
            if name not in self._fields:
                raise _error_for_problems([((name,), "is unknown")])
            if name not in self._one_field:
                self._one_field[name] = _adapter({name: self._fields[name]})
            given = {name: values[name]} if name in values else {}
            try:
                checked |= self._one_field[name].validate_python(given, by_name=True)
            except ValidationError as error:
                raise invalid_arguments(error) from None
        return checked


class SchemaArguments(Arguments):
    """Arguments described by a JSON Schema. The model is not shown the `user_supplied` ones."""

    def __init__(self, schema: Schema, user_supplied: Iterable[str] = ()) -> None:
        from toolspan.tools.validation import Validator, check_schema

        whole = modernised(schema)
        check_schema(whole)
        model_supplied = without(names, whole, whole) if (names := set(user_supplied)) else whole
        super().__init__(flattened(model_supplied))
        self._model_supplied, self._whole = Validator(model_supplied), Validator(whole)

    def _validate(self, mended: dict[str, Any]) -> dict[str, Any]:
        if self._model_supplied.accepts(mended):
            return mended
        # In strict mode a model sends null for the arguments of the branches that it did not take.
        given = {name: value for name, value in mended.items() if value is not None}
        if len(given) < len(mended) and self._model_supplied.accepts(given):
            return given
        raise _error_for_problems(self._model_supplied.problems(mended))

    def check(self, values: dict[str, Any], changed: Iterable[str]) -> dict[str, Any]:
        if not self._whole.accepts(values):
            raise _error_for_problems(self._whole.problems(values))
        return values


def invalid_arguments(error: ValidationError) -> ToolError:
    """The refusal that tells the model what to change. It repeats none of the values."""
    problems = error.errors(include_url=False, include_input=False, include_context=False)
    return _error_for_problems((each["loc"], each["msg"]) for each in problems)


def _as_text(arguments: object) -> str:
    if isinstance(arguments, str):
        return arguments
    try:
        return to_json(arguments).decode()
    except ValueError as error:
        too_deep = "depth exceeded" in str(error)
        raise _error(_TOO_DEEP if too_deep else "they cannot be written as JSON") from None
