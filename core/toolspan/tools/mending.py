"""Mend a model's unambiguous slips, guided by the schema. Refuse what nobody can have meant."""

import math
import re
from typing import Any

from pydantic_core import from_json

from toolspan.tools.schema import Schema, allows_other_names, dereference, enum_values

Path = tuple[str | int, ...]

NUMBER_TEXT = re.compile(r"\s*[-+]?[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]+)?\s*")
DATE_FORMATS = ("date", "date-time")

_KINDS = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
    type(None): "null",
}


class Mender:
    """One pass over one call's arguments. It never backtracks, so its cost is linear."""

    def __init__(self, root: Schema) -> None:
        self._root = root
        self.problems: list[tuple[Path, str]] = []

    def mend(self, value: Any, schema: Any, path: Path = ()) -> Any:
        """The value as it was meant. Whatever is still wrong, the validator reports."""
        branches = self._branches(schema)
        fitting = [each for each in branches if _fits(value, each)]
        if not fitting:
            value = self._convert(value, branches, path)
            fitting = [each for each in branches if _fits(value, each)]
        if isinstance(value, float) and not math.isfinite(value):
            self.problems.append((path, "must be a finite number"))
        if not fitting:
            return value
        if isinstance(value, dict):
            return self._object(value, max(fitting, key=lambda each: _likeness(value, each)), path)
        if isinstance(value, list):
            return self._array(value, fitting, path)
        is_date = all(each.get("format") in DATE_FORMATS for each in fitting)
        if is_date and isinstance(value, str) and NUMBER_TEXT.fullmatch(value):
            self.problems.append((path, "must be an ISO 8601 date, such as 2030-01-31"))
        return value

    def _branches(self, schema: Any) -> list[Schema]:
        if not isinstance(schema, dict):
            return [{}]
        if "$ref" in schema:
            return self._branches(dereference(self._root, schema["$ref"]))
        alternatives = schema.get("anyOf") or schema.get("oneOf")
        if not alternatives or "properties" in schema:
            return [schema]
        return [branch for each in alternatives for branch in self._branches(each)]

    def _convert(self, value: Any, branches: list[Schema], path: Path) -> Any:
        wanted = {kind for each in branches for kind in _kinds(each)}
        if isinstance(value, str):
            text = value.strip()
            if "boolean" in wanted and text.lower() in ("true", "false"):
                return text.lower() == "true"
            if text.startswith(("[", "{")) or NUMBER_TEXT.fullmatch(text):
                try:
                    decoded = from_json(text)
                except ValueError:
                    return value
                if any(_fits(decoded, each) for each in branches):
                    return decoded
            elif wanted & {"number", "integer"} and "string" not in wanted:
                self.problems.append((path, "must be a number"))  # Pydantic would take "nan".
        elif type(value) is int and "string" in wanted and "integer" not in wanted:
            return str(value)
        elif isinstance(value, bool | float) or (isinstance(value, dict) and "array" in wanted):
            # Pydantic would read true as 1, a float as a timestamp, and an object as a named tuple.
            self.problems.append((path, f"must be of type {' or '.join(sorted(wanted))}"))
        return value

    def _object(self, value: dict[str, Any], schema: Schema, path: Path) -> dict[str, Any]:
        properties = schema.get("properties", {})
        # An object that lists no properties is a free map, except for the arguments themselves.
        closed = (properties or not path) and not allows_other_names(schema)
        required = schema.get("required", ())
        mended = {}
        for key, item in value.items():
            if key in properties:
                member = properties[key]
                takes_null = item is None and any(_fits(None, b) for b in self._branches(member))
                if item is not None or takes_null or key in required:
                    mended[key] = self.mend(item, member, (*path, key))
            elif closed and key not in required:
                known = ", ".join(properties) or "none"
                self.problems.append(((*path, key), f"is unknown (known names: {known})"))
            else:
                # A name that matches a pattern does not fall under `additionalProperties`.
                rule = None if "patternProperties" in schema else schema.get("additionalProperties")
                mended[key] = self.mend(item, rule, (*path, key))
        return mended

    def _array(self, value: list[Any], schemas: list[Schema], path: Path) -> list[Any]:
        def member(schema: Schema, index: int) -> Any:
            prefix = schema.get("prefixItems", ())
            return prefix[index] if index < len(prefix) else schema.get("items")

        return [
            self.mend(item, {"anyOf": [member(each, index) for each in schemas]}, (*path, index))
            for index, item in enumerate(value)
        ]


def _kinds(schema: Schema) -> list[str]:
    """The JSON types that a schema takes. Empty means any."""
    kinds = schema.get("type") or [_KINDS[type(choice)] for choice in enum_values(schema)]
    return [kinds] if isinstance(kinds, str) else kinds


def _fits(value: Any, schema: Schema) -> bool:
    kinds, kind = _kinds(schema), _KINDS[type(value)]
    if kind == "integer" and "number" in kinds:
        return True
    if kind == "number" and "integer" in kinds and value.is_integer():
        return True
    return not kinds or kind in kinds


def _likeness(value: dict[str, Any], schema: Schema) -> tuple[int, ...]:
    """How well an object matches one branch of a union: by its tags, its keys and their types."""
    properties = schema.get("properties", {})
    shared = [
        (item, properties[key]) for key, item in value.items() if type(properties.get(key)) is dict
    ]
    return (
        -sum(
            item not in (enum_values(member) or [item])
            for item, member in shared
            if item is not None
        ),
        -len(value.keys() - properties.keys()) if properties else 0,
        -len(set(schema.get("required", ())) - value.keys()),
        sum(_fits(item, member) for item, member in shared),
    )
