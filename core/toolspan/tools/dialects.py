"""Small transforms of the canonical schema, for providers that take less.

They change only what the model is shown. Core always validates against the full type.
"""

import json
from collections.abc import Collection
from typing import Any, Literal

from toolspan.tools.schema import Schema, dereference, distinct, kinds_of, map_children, subschemas

Dialect = Literal["canonical", "strict", "portable"]

_STRUCTURE = {"type", "description", "enum", "properties", "required", "items", "anyOf"}
_BOUNDS = {"minimum", "maximum", "minItems", "maxItems", "pattern"}
_STRICT = _STRUCTURE | _BOUNDS | {"$ref", "$defs", "const", "additionalProperties", "multipleOf"}
_STRICT |= {"exclusiveMinimum", "exclusiveMaximum"}
_STRICT_FORMATS = {
    "date-time",
    "time",
    "date",
    "duration",
    "email",
    "hostname",
    "ipv4",
    "ipv6",
    "uuid",
}
_UNROLLED_LEVELS = 2
_NULL = {"type": "null"}


def keep_only(schema: Schema, keywords: Collection[str]) -> Schema:
    """One level of a schema with every other keyword moved into its description."""
    kept = {key: value for key, value in schema.items() if key in keywords}
    lost = [
        f"{key}: {json.dumps(value, ensure_ascii=False, separators=(',', ':'))}"
        for key, value in schema.items()
        if key not in keywords
    ]
    if lost:
        kept["description"] = f"{schema.get('description', '')} ({'; '.join(lost)})".lstrip()
    return kept


def unroll(root: Schema) -> Schema:
    """A schema with no references. A recursive type is spelt out twice, then only described."""

    def expand(schema: Schema, inside: tuple[str, ...]) -> Schema:
        schema = {key: value for key, value in schema.items() if key != "$defs"}
        if reference := schema.pop("$ref", None):
            target = dereference(root, reference)
            if len(inside) >= _UNROLLED_LEVELS:
                note = "The same shape as the level above."
                return {"type": target.get("type", "object"), "description": note} | schema
            return expand(target | schema, (*inside, reference))
        return map_children(schema, lambda child: expand(child, inside))

    return expand(root, ())


def portable(root: Schema) -> Schema:
    """The form that Gemini and Anthropic take: no references, defaults, tuples or constants."""

    def simplify(schema: Schema) -> Schema:
        schema = map_children(_as_any_of(schema), simplify)
        if "const" in schema:
            schema["enum"] = [schema.pop("const")]
        if schema.get("type") == "array" and not schema.get("items"):
            kinds = distinct(schema.get("prefixItems", []))
            schema["items"] = kinds[0] if len(kinds) == 1 else {"anyOf": kinds} if kinds else {}
        if isinstance(schema.get("additionalProperties"), bool):
            del schema["additionalProperties"]
        text_enum = all(isinstance(choice, str) for choice in schema.get("enum", ()))
        return keep_only(schema, (_STRUCTURE | _BOUNDS) - (set() if text_enum else {"enum"}))

    return simplify(unroll(root))


def strict(root: Schema) -> Schema | None:
    """OpenAI's strict form, or None for a tool that it cannot express, such as one with a free map.

    Optional parameters become required and nullable. Core reads that null as the default.
    """
    if not all(map(_fits_strict, subschemas(root))):
        return None

    def close(schema: Schema) -> Schema:
        schema = map_children(_as_any_of(schema), close)
        if "properties" in schema:
            required = schema.get("required", ())
            schema["properties"] = {
                name: each if name in required else _nullable(each)
                for name, each in schema["properties"].items()
            }
            schema |= {"required": list(schema["properties"]), "additionalProperties": False}
        formats = {"format"} if schema.get("format") in _STRICT_FORMATS else set()
        schema = keep_only(schema, _STRICT | formats)
        if "$ref" in schema and len(schema) > 1:  # A reference may have nothing beside it.
            return {"anyOf": [{"$ref": schema.pop("$ref")}], **schema}
        return schema

    return close(root)


def function_schema(name: str, description: str, schema: Schema, dialect: Dialect) -> Schema:
    """The `function` object of an OpenAI-style tool."""
    function: dict[str, Any] = {"name": name, "description": description, "parameters": schema}
    if dialect == "portable":
        function["parameters"] = portable(schema)
    elif dialect == "strict" and (closed := strict(schema)):
        function |= {"parameters": closed, "strict": True}
    return function


def _as_any_of(schema: Schema) -> Schema:
    schema = {"anyOf" if key == "oneOf" else key: value for key, value in schema.items()}
    if isinstance(kinds := schema.get("type"), list):
        shared = {"description": schema.pop("description")} if "description" in schema else {}
        branches = [_NULL if kind == "null" else schema | {"type": kind} for kind in kinds]
        return {"anyOf": branches, **shared}
    return schema


def _fits_strict(schema: Schema) -> bool:
    if schema.keys() & {"prefixItems", "allOf", "not", "if", "patternProperties"}:
        return False
    if "object" in kinds_of(schema):
        return "properties" in schema and not schema.get("additionalProperties")
    if "array" in kinds_of(schema):
        return bool(schema.get("items"))
    return bool(schema.keys() & {"type", "anyOf", "oneOf", "$ref"})


def _nullable(schema: Schema) -> Schema:
    shared = {"description": schema.pop("description")} if "description" in schema else {}
    branches = schema.get("anyOf", [schema])
    return {"anyOf": branches if _NULL in branches else [*branches, _NULL], **shared}
