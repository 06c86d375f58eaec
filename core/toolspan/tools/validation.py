"""Validation against a JSON Schema, with ECMAScript patterns and problems that a model can fix.

Its libraries are slow to import, so only a tool that is made from a schema imports this module.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker, ValidationError, validators
from referencing import Registry

from toolspan.tools.mending import Path
from toolspan.tools.patterns import python_reads, searcher
from toolspan.tools.schema import Schema, subschemas


def check_schema(schema: Schema) -> None:
    """Raises for a schema that could not validate a call."""
    # Without formats, because that check reads patterns as Python's.
    Draft202012Validator.check_schema(schema, format_checker=FormatChecker(formats=()))
    nodes = list(subschemas(schema))
    of_names = [pattern for node in nodes for pattern in node.get("patternProperties", ())]
    for pattern in (*of_names, *(node["pattern"] for node in nodes if "pattern" in node)):
        searcher(pattern)
    # For this one keyword, the library matches names with Python's `re` and offers no way in.
    if any("unevaluatedProperties" in node for node in nodes):
        for pattern in of_names:
            if not python_reads(pattern):
                raise ValueError(f"it cannot have both unevaluatedProperties and {pattern!r}")


class Validator:
    """Judges values by one schema, which has passed `check_schema`."""

    def __init__(self, schema: Schema) -> None:
        # An empty registry, because the default one downloads references.
        self._validator = _WithPatterns(schema, registry=Registry())

    def accepts(self, value: Any) -> bool:
        return bool(self._validator.is_valid(value))

    def problems(self, value: Any) -> Iterator[tuple[Path, str]]:
        """Where each fault is, and what is wanted there."""
        return _explained(self._validator.iter_errors(value))


def _explained(errors: Iterable[ValidationError]) -> Iterator[tuple[Path, str]]:
    for error in errors:
        path = tuple(error.absolute_path)
        if error.validator == "oneOf" and not error.context:
            yield path, "fits more than one of the alternatives, but must fit exactly one"
        elif not error.context:
            yield path, error.message
        elif len(branches := _likeliest_branches(error.context)) == 1:
            yield from _explained(branches[0])
        else:
            reasons = dict.fromkeys(_in_words(branch, path) for branch in branches)
            yield path, f"fits none of the alternatives: {' or '.join(reasons)}"


def _likeliest_branches(errors: list[ValidationError]) -> list[list[ValidationError]]:
    """A union's errors by branch, without the branches whose type or tag rules them out."""
    by_index: dict[object, list[ValidationError]] = {}
    for error in errors:
        by_index.setdefault(error.relative_schema_path[0], []).append(error)
    branches = list(by_index.values())
    for rules_out in (_is_wrong_type, _is_wrong_tag):
        branches = [each for each in branches if not any(map(rules_out, each))] or branches
    return branches


def _is_wrong_type(error: ValidationError) -> bool:
    return error.validator == "type" and not error.relative_path


def _is_wrong_tag(error: ValidationError) -> bool:
    choices: Any = error.validator_value
    is_tag = error.validator == "const" or (error.validator == "enum" and len(choices) == 1)
    return is_tag and len(error.relative_path) == 1


def _in_words(errors: list[ValidationError], inside: Path) -> str:
    lines = [
        f"{'.'.join(map(str, path[len(inside) :]))}: {wanted}".removeprefix(": ")
        for path, wanted in _explained(errors)
    ]
    return f"({', '.join(lines)})"


def _pattern(validator: Any, pattern: str, value: Any, schema: Schema) -> Iterator[Any]:
    if isinstance(value, str) and searcher(pattern)(value) is None:
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, rules: Schema, value: Any, schema: Schema) -> Iterator[Any]:
    if isinstance(value, dict):
        for pattern, rule in rules.items():
            for name in value:
                if searcher(pattern)(name) is not None:
                    yield from validator.descend(value[name], rule, path=name, schema_path=pattern)


def _additional_properties(validator: Any, rule: Any, value: Any, schema: Schema) -> Iterator[Any]:
    if not isinstance(value, dict):
        return
    declared, patterns = schema.get("properties", ()), schema.get("patternProperties", ())
    for name in value:
        if name in declared or any(searcher(each)(name) is not None for each in patterns):
            continue
        if rule is False:
            known = ", ".join([*declared, *(f"any that matches {each!r}" for each in patterns)])
            yield ValidationError(f"is unknown (known names: {known or 'none'})", path=[name])
        else:
            yield from validator.descend(value[name], rule, path=name)


_WithPatterns = validators.extend(  # type: ignore[no-untyped-call]
    Draft202012Validator,
    {
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
    },
)
