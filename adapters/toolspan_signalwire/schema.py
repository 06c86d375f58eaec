"""Parameters in the subset of JSON Schema that SignalWire's own validator accepts."""

from collections.abc import Callable, Iterator
from typing import Any

from toolspan.adapter.schema import Schema, keep_only, map_children, subschemas, unroll
from toolspan_signalwire.templates import literal

_PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
    "null": (type(None),),
}
_KEYWORDS = {
    "string": {"default", "enum", "pattern", "format"},
    "integer": {"default", "enum"},
    "number": {"default", "enum"},
    "boolean": {"default"},
    "array": {"default", "items"},
    "object": {"default", "properties", "required"},
    "null": set(),
}
_FORMATS = {"time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uri", "uuid"}
_HARMLESS = {"additionalProperties", "anyOf", "oneOf", "const", "default", "$defs", "description"}
_STRUCTURE = {"type", "properties", "required", "items", "prefixItems", "anyOf", "oneOf"}
_STRUCTURE |= {"additionalProperties", "description"}
_PROSE = {"title", "description"}
_SCALARS: list[Schema] = [{"type": kind} for kind in ("string", "number", "boolean", "object")]
_ANYTHING: list[Schema] = [*_SCALARS, {"type": "array", "items": {"anyOf": _SCALARS}}]


def parameters(canonical: Schema) -> tuple[Schema, str]:
    """The parameters, and what their top level says that only the tool's description can hold."""
    root = _typed(unroll(canonical) | {"type": "object"})
    return root, root.pop("description", "")


def without_limits(canonical: Schema) -> Schema:
    """The parameters' names and types, with no choices, bounds or defaults."""
    return _pruned(unroll(canonical), lambda key, _: key in _STRUCTURE)


def without_prose(canonical: Schema, but: str = "") -> Schema:
    """The schema with no titles or descriptions, except those that the text `but` holds."""
    return _pruned(unroll(canonical), lambda key, value: key not in _PROSE or value in but)


def _pruned(schema: Schema, keeps: Callable[[str, Any], bool]) -> Schema:
    items = map_children(schema, lambda child: _pruned(child, keeps)).items()
    kept = {key: value for key, value in items if keeps(key, value)}
    return kept | {key: _distinct(kept[key]) for key in kept.keys() & {"anyOf", "oneOf"}}


def lost_keywords(canonical: Schema) -> set[str]:
    """The constraints that the model is told of only in prose."""
    return _keywords(canonical) - _keywords(parameters(canonical)[0]) - _HARMLESS


def _keywords(schema: Schema) -> set[str]:
    return {key for each in subschemas(schema) for key in each}


def _property(schema: Any) -> Schema:
    choices = list(_choices(schema if isinstance(schema, dict) else {}))
    others = [each for each in choices if each["type"] != "null"]
    if 0 < len(others) < len(choices):
        choices = [each | {"nullable": True} for each in others]
    # `anyOf` may have nothing beside it, so each choice carries the description.
    return _typed(choices[0]) if len(choices) == 1 else {"anyOf": list(map(_typed, choices))}


def _choices(schema: Schema) -> Iterator[Schema]:
    """The schema as alternatives that each have one type."""
    rest = dict(schema)
    if "const" in rest:
        rest["enum"] = [rest.pop("const")]
    if kinds := rest.get("type"):
        yield from (rest | {"type": kind} for kind in ([kinds] if type(kinds) is str else kinds))
    elif branches := rest.pop("anyOf", None) or rest.pop("oneOf", None):
        for branch in branches:
            yield from _choices(_merged(rest, branch if isinstance(branch, dict) else {}))
    elif values := rest.get("enum"):
        for kind in dict.fromkeys(map(_kind, values)):
            yield rest | {"type": kind, "enum": [each for each in values if _kind(each) == kind]}
    elif "properties" in rest:
        yield rest | {"type": "object"}
    else:
        yield from (each | rest for each in _ANYTHING)


def _merged(outer: Schema, inner: Schema) -> Schema:
    texts = [each["description"] for each in (outer, inner) if "description" in each]
    return outer | inner | ({"description": "\n".join(texts)} if texts else {})


def _kind(value: Any) -> str:
    return next(kind for kind, types in _PYTHON_TYPES.items() if type(value) in types)


def _typed(schema: Schema) -> Schema:
    schema, kind = dict(schema), schema["type"]
    if kind == "null":
        return {"type": "null", "description": literal(schema.get("description", "Always null."))}
    if isinstance(schema.get("additionalProperties"), bool):
        del schema["additionalProperties"]
    if kind == "array":
        members = schema.get("prefixItems")
        schema["items"] = _property(schema.get("items") or {"anyOf": _distinct(members or [{}])})
    if kind == "object" and "properties" in schema:
        schema["properties"] = {name: _property(s) for name, s in schema["properties"].items()}
    kept = _KEYWORDS[kind] | {"type", "description", "nullable"}
    if type(schema.get("default")) not in _PYTHON_TYPES[kind]:
        kept.discard("default")
    if any(type(each) not in _PYTHON_TYPES[kind] for each in schema.get("enum", ())):
        kept.discard("enum")
    if schema.get("format") not in _FORMATS:
        kept.discard("format")
    schema = keep_only(schema, kept)
    return schema | ({"description": literal(text)} if (text := schema.get("description")) else {})


def _distinct(schemas: list[Schema]) -> list[Schema]:
    return [each for index, each in enumerate(schemas) if each not in schemas[:index]]
