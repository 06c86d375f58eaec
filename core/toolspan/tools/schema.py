"""The canonical JSON Schema: compact, with references inlined unless they are recursive."""

from collections.abc import Callable, Iterator
from typing import Any

Schema = dict[str, Any]

UNIONS = ("anyOf", "oneOf", "allOf")

_SCHEMA_MAPS = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
_SCHEMA_LISTS = {*UNIONS, "prefixItems"}
_SCHEMA_VALUES = {"items", "additionalProperties", "propertyNames", "not", "contains"}
_SCHEMA_VALUES |= {"if", "then", "else", "unevaluatedItems", "unevaluatedProperties"}
_OPENERS = {"additionalProperties", "patternProperties", "unevaluatedProperties", *UNIONS}
_OPENERS |= {"if", "dependentSchemas"}


def map_children(schema: Schema, change: Callable[[Schema], Schema]) -> Schema:
    """A copy with each direct subschema changed. Names of properties and defaults are untouched."""

    def visit(child: Any) -> Any:
        return change(child) if isinstance(child, dict) else child

    copy = dict(schema)
    for key, value in schema.items():
        if key in _SCHEMA_MAPS and isinstance(value, dict):
            copy[key] = {name: visit(child) for name, child in value.items()}
        elif key in _SCHEMA_LISTS and isinstance(value, list):
            copy[key] = [visit(child) for child in value]
        elif key in _SCHEMA_VALUES:
            copy[key] = visit(value)
    return copy


def subschemas(schema: Schema) -> Iterator[Schema]:
    """The schema and everything in it. References are not followed."""
    children: list[Schema] = []

    def collect(child: Schema) -> Schema:
        children.append(child)
        return child

    yield map_children(schema, collect)
    for child in children:
        yield from subschemas(child)


def dereference(root: Schema, reference: str) -> Schema:
    """What a local reference, such as `#/$defs/Node`, points to."""
    target: Any = root
    for step in reference.split("/")[1:]:
        step = step.replace("~1", "/").replace("~0", "~")
        target = target[int(step) if isinstance(target, list) else step]
    return target if isinstance(target, dict) else {"not": {}} if target is False else {}


def kinds_of(schema: Schema) -> list[str]:
    """The JSON types that a schema names, if it names any."""
    kinds = schema.get("type", [])
    return [kinds] if isinstance(kinds, str) else list(kinds)


def enum_values(schema: Schema) -> list[Any]:
    """The values that a schema's `const` or `enum` lists, if it has either."""
    return [schema["const"]] if "const" in schema else schema.get("enum") or []


def distinct(items: list[Any]) -> list[Any]:
    """The items without repeats. They need not be hashable."""
    return [each for index, each in enumerate(items) if each not in items[:index]]


def allows_other_names(schema: Schema) -> bool:
    """Whether an object's schema provides for names that are not among its `properties`."""
    return any(schema[keyword] is not False for keyword in schema.keys() & _OPENERS)


def compact(root: Schema) -> Schema:
    """The canonical form of a full schema."""
    recursive: dict[str, str] = {}  # Reference -> its name under `$defs`.

    def shrink(schema: Schema, inside: tuple[str, ...]) -> Schema:
        schema = {key: value for key, value in schema.items() if key not in _NOISE}
        if reference := schema.pop("$ref", None):
            if reference in inside or reference in recursive:
                name = recursive.setdefault(
                    reference, reference.rpartition("/")[2].strip("#") or "root"
                )
                schema["$ref"] = f"#/$defs/{name}"
            else:
                target = shrink(dereference(root, reference), (*inside, reference))
                return _merge(target, shrink(schema, inside))
        return _without_null_default(map_children(schema, lambda child: shrink(child, inside)))

    canonical = {"type": "object", "properties": {}} | shrink(root, ("#",))
    definitions: dict[str, Schema] = {}
    while waiting := [item for item in recursive.items() if item[1] not in definitions]:
        for reference, name in waiting:
            definitions[name] = shrink(dereference(root, reference), (reference,))
    return _completed(canonical | ({"$defs": definitions} if definitions else {}))


# A discriminator's mapping points into `$defs`, and each branch names its own tag anyway.
_NOISE = ("title", "$defs", "definitions", "$schema", "discriminator")


def _completed(schema: Schema) -> Schema:
    """Providers refuse an array with no `items`, and a required name with no property."""
    schema, kinds = map_children(schema, _completed), kinds_of(schema)
    if "array" in kinds:
        schema.setdefault("items", {})
    if "object" in kinds or "properties" in schema:
        declared, others = schema.get("properties", {}), schema.get("additionalProperties")
        rule = others if isinstance(others, dict) and "patternProperties" not in schema else {}
        if undeclared := [name for name in schema.get("required", ()) if name not in declared]:
            schema["properties"] = declared | {name: dict(rule) for name in undeclared}
    return schema


def _merge(inner: Schema, outer: Schema) -> Schema:
    merged = inner | outer
    if "description" in inner and "description" in outer:
        merged["description"] = f"{outer['description']}\n{inner['description']}"
    return merged


def _without_null_default(schema: Schema) -> Schema:
    """`X | None = None` is advertised as an X that may be left out."""
    if schema.get("default", ...) is not None:
        return schema
    del schema["default"]
    branches = [each for each in schema.pop("anyOf", ()) if each != {"type": "null"}]
    if len(branches) == 1:
        return _merge(branches[0], schema)
    return schema | ({"anyOf": branches} if branches else {})
