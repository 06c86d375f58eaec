"""The top of a schema as one plain object, because providers refuse a union there.

The result is for showing and for mending. It is looser than the schema, which still validates.
"""

import json
from collections.abc import Collection

from toolspan.tools.dialects import keep_only
from toolspan.tools.schema import (
    UNIONS,
    Schema,
    allows_other_names,
    dereference,
    distinct,
    enum_values,
    kinds_of,
)

_NOT_AT_THE_TOP = {"not", "enum", "const"}
_CONDITIONS = {"if", "then", "else"}
_SHAPES = {"properties", "items", "$ref", *UNIONS}
_LEADS = {"anyOf": "Give at least one of these", "oneOf": "Give exactly one of these"}


def flattened(root: Schema) -> Schema:
    """One object with the properties of every branch. Its description says which go together."""
    flat = _flat(root, root)
    if flat is None:
        raise ValueError("its schema must describe an object, as arguments have names")
    return keep_only(flat, flat.keys() - _NOT_AT_THE_TOP) | {"type": "object"}


def without(names: Collection[str], schema: Schema, root: Schema) -> Schema:
    """The schema with some arguments left out, whichever of its branches declare them."""
    rest = dict(schema)
    if reference := rest.pop("$ref", None):
        rest["allOf"] = [*rest.get("allOf", ()), dereference(root, reference)]
    if "properties" in rest:
        rest["properties"] = {n: each for n, each in rest["properties"].items() if n not in names}
    if "required" in rest:
        rest["required"] = [name for name in rest["required"] if name not in names]
    for keyword in rest.keys() & UNIONS:
        rest[keyword] = [without(names, branch, root) for branch in rest[keyword]]
    return rest


def _flat(schema: Schema, root: Schema) -> Schema | None:
    """None if no object fits the schema."""
    if "object" not in (kinds_of(schema) or ["object"]):
        return None
    flat = {key: value for key, value in schema.items() if key not in (*UNIONS, "$ref")}
    referred = [dereference(root, schema["$ref"])] if "$ref" in schema else []
    for each in (*referred, *schema.get("allOf", ())):
        if (part := _flat(each, root)) is None:
            return None
        flat = _both(flat, part)
    for keyword, lead in _LEADS.items():
        if keyword in schema:
            parts = [_flat(each, root) for each in schema[keyword]]
            if not (branches := [part for part in parts if part is not None]):
                return None
            flat = _either(flat, branches, lead)
    for keyword in ("then", "else"):
        if isinstance(schema.get(keyword), dict) and (part := _flat(schema[keyword], root)):
            own = flat.get("properties", {})
            added = {n: each for n, each in part.get("properties", {}).items() if n not in own}
            flat["properties"] = own | added
    return flat


def _both(first: Schema, second: Schema) -> Schema:
    """Two objects that both apply."""
    merged = keep_only(second, second.keys() - _CONDITIONS)
    texts = distinct([each["description"] for each in (first, merged) if "description" in each])
    merged |= first | ({"description": "\n".join(texts)} if texts else {})
    merged["properties"] = properties = dict(first.get("properties", {}))
    for name, added in second.get("properties", {}).items():
        known = properties.get(name, {})
        clash = known != added and known.keys() & _SHAPES and added.keys() & _SHAPES
        properties[name] = {"allOf": [known, added]} if clash else known | added
    if required := distinct([*first.get("required", ()), *second.get("required", ())]):
        merged["required"] = required
    if allows_other_names(second) and not allows_other_names(merged):
        merged["additionalProperties"] = True
    return merged


def _either(shared: Schema, branches: list[Schema], lead: str) -> Schema:
    """An object with alternatives. Only what all of them require stays required."""
    wholes = [_both(shared, branch) for branch in branches]
    if len(wholes) == 1:
        return wholes[0]
    variants: dict[str, list[Schema]] = {}
    for whole in wholes:
        for name, each in whole["properties"].items():
            variants.setdefault(name, []).append(each)
    lists = [whole.get("required", []) for whole in wholes]
    for name in (name for names in lists for name in names):
        variants.setdefault(name, [{}])
    rule = f"{lead}: {' or '.join(map(_summary, branches))}."
    merged = shared | {
        "description": f"{shared.get('description', '')}\n{rule}".lstrip(),
        "properties": {name: _any_of(distinct(each)) for name, each in variants.items()},
        "required": [name for name in lists[0] if all(name in names for names in lists)],
    }
    if any(map(allows_other_names, branches)) and not allows_other_names(merged):
        merged["additionalProperties"] = True
    return merged


def _any_of(variants: list[Schema]) -> Schema:
    """One property as several branches declare it. Their tags become one list of choices."""
    if len(variants) == 1:
        return variants[0]
    choices = [enum_values(each) for each in variants]
    tags = [tag for each in choices for tag in each]
    if not (all(choices) and all(isinstance(tag, str) for tag in tags)):
        return {"anyOf": variants}
    texts = distinct([each["description"] for each in variants if "description" in each])
    described = {"description": "\n".join(texts)} if texts else {}
    return {"type": "string", "enum": distinct(tags), **described}


def _summary(branch: Schema) -> str:
    """Such as `(kind="card", number, optional note)`."""
    properties, required = branch.get("properties", {}), branch.get("required", ())
    words = []
    for name in distinct([*properties, *required]):
        choices = enum_values(properties.get(name, {}))
        tag = f"={json.dumps(choices[0], ensure_ascii=False)}" if len(choices) == 1 else ""
        words.append(f"{'' if name in required else 'optional '}{name}{tag}")
    note = f": {branch['description']}" if "description" in branch else ""
    return f"({', '.join(words) or 'nothing more'}{note})"
