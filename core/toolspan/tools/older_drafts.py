"""A published schema, respelt from OpenAPI 3.0 or an older draft as JSON Schema 2020-12."""

from typing import Any
from urllib.parse import unquote

from toolspan.tools.schema import UNIONS, Schema, dereference, map_children, subschemas

_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_ANCHORS = ("$anchor", "$dynamicAnchor", "$id", "id")
_DROPPED = {"$schema", "$defs", "definitions", "components", "$recursiveAnchor", *_ANCHORS}
_NOTES = {"title", "description", "default", "example", "examples", "deprecated"}
_EXCLUSIVE = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}


def modernised(published: Schema) -> Schema:
    """A copy in today's spelling. What is malformed stays so, for the metaschema to report.

    Respelling moves things, so whatever is referred to gets a place of its own under `$defs`.
    """
    names: dict[str, str] = {}  # Reference -> its name under `$defs`.

    def relocated(reference: str) -> str:
        if reference == "#":
            return reference
        if reference not in names:
            name = "".join(c for c in reference.rpartition("/")[2] if c.isalnum() or c in "_-")
            while not name or name in ("root", *names.values()):
                name += "_"
            names[reference] = name
        return f"#/$defs/{names[reference]}"

    def respell(schema: Schema) -> Schema:
        schema = _without_empty_keywords(schema)
        for rule in (_types, _bounds, _tuples, _dependencies, _boolean_schemas, _required):
            rule(schema)
        schema = map_children(schema, respell)
        for keyword in _REFERENCES:
            if isinstance(schema.get(keyword), str):
                schema["$ref"] = relocated(schema.pop(keyword))
        return _with_null(_unwrapped(schema))

    root = respell(published)
    definitions: dict[str, Schema] = {}
    while waiting := [item for item in names.items() if item[1] not in definitions]:
        for reference, name in waiting:
            definitions[name] = respell(_target(published, reference))
    return root | ({"$defs": definitions} if definitions else {})


def _target(published: Schema, reference: str) -> Schema:
    if not reference.startswith("#"):
        raise ValueError(f"it refers to {reference!r}; inline that, as none is fetched")
    try:
        if reference.startswith("#/"):
            return dereference(published, unquote(reference))
        return next(
            node
            for node in subschemas(published)
            if any(node.get(keyword) in (reference, reference[1:]) for keyword in _ANCHORS)
        )
    except (LookupError, TypeError, ValueError, StopIteration):
        raise ValueError(f"it refers to {reference!r}, which is not in it") from None


def _without_empty_keywords(schema: Schema) -> Schema:
    """Go writes an unset keyword as null, and PHP writes an empty object as a list."""
    kept = {
        key: value
        for key, value in schema.items()
        if key not in _DROPPED and (value is not None or key in ("default", "const"))
    }
    if kept.get("properties") == []:
        kept["properties"] = {}
    if not isinstance(kept.get("examples", []), list):
        kept["examples"] = [kept["examples"]]
    return kept


def _types(schema: Schema) -> None:
    """Google's APIs write types in capitals."""
    if isinstance(schema.get("type"), str):
        schema["type"] = schema["type"].lower()


def _bounds(schema: Schema) -> None:
    """`exclusiveMinimum` used to be a flag on `minimum`."""
    for exclusive, bound in _EXCLUSIVE.items():
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)


def _tuples(schema: Schema) -> None:
    """A tuple used to be a list under `items`."""
    rest = schema.pop("additionalItems", True)
    if isinstance(schema.get("items"), list):
        if members := schema["items"]:
            schema["prefixItems"] = members
        schema["items"] = rest
    if schema.get("items") is False:
        length = len(schema.get("prefixItems", ()))
        schema["maxItems"] = min(length, schema.get("maxItems", length))
    if isinstance(schema.get("items"), bool):
        del schema["items"]


def _dependencies(schema: Schema) -> None:
    if isinstance(schema.get("dependencies"), dict):
        for name, needed in schema.pop("dependencies").items():
            keyword = "dependentRequired" if isinstance(needed, list) else "dependentSchemas"
            schema[keyword] = schema.get(keyword, {}) | {name: needed}


def _boolean_schemas(schema: Schema) -> None:
    """Providers want an object wherever a schema stands."""

    def as_object(child: Any) -> Any:
        return {} if child is True else {"not": {}} if child is False else child

    if isinstance(schema.get("properties"), dict):
        schema["properties"] = {name: as_object(s) for name, s in schema["properties"].items()}
    for keyword in (*UNIONS, "prefixItems"):
        if isinstance(schema.get(keyword), list):
            schema[keyword] = list(map(as_object, schema[keyword]))


def _required(schema: Schema) -> None:
    """Swagger's parameters and draft 3 put `required: true` on the property itself."""
    if isinstance(schema.get("required"), bool):
        del schema["required"]
    properties, listed = schema.get("properties", {}), schema.get("required", [])
    if not (isinstance(properties, dict) and isinstance(listed, list)):
        return
    flagged = [
        name
        for name, each in properties.items()
        if isinstance(each, dict) and each.get("required") is True
    ]
    if required := list(dict.fromkeys([*listed, *flagged])):
        schema["required"] = required
        # Read to the letter, this would both demand a name and forbid it.
        if schema.get("additionalProperties") is False and "patternProperties" not in schema:
            schema["properties"] = properties | {n: {} for n in required if n not in properties}


def _unwrapped(schema: Schema) -> Schema:
    """A reference could have nothing beside it, so one with a description was put in `allOf`."""
    match schema.get("allOf"):
        case [{"$ref": reference, **others}] if not others:
            rest = {key: value for key, value in schema.items() if key != "allOf"}
            if rest.keys() <= {*_NOTES, "type", "nullable", "x-nullable"}:
                return rest | {"$ref": reference}
    return schema


def _with_null(schema: Schema) -> Schema:
    """`nullable` lets null past everything beside it, an `enum` or a reference included."""
    if True not in (schema.pop("nullable", None), schema.pop("x-nullable", None)):
        return schema
    notes = {key: value for key, value in schema.items() if key in _NOTES}
    rules = {key: value for key, value in schema.items() if key not in _NOTES}
    if not rules:
        return notes
    branches = rules["anyOf"] if rules.keys() == {"anyOf"} else [rules]
    return {"anyOf": [*branches, {"type": "null"}], **notes}
