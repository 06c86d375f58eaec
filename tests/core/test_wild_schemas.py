"""`Tool.from_schema` with what real servers publish."""

import copy
import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from toolspan import Agent, App, DefinitionError, Tool, ToolError, export_tools, function_tool
from toolspan.backends.discovery import installed_plugins
from toolspan.testing import call
from toolspan.tools.schema import UNIONS, kinds_of, subschemas

DIALECTS = ["canonical", "strict", "portable"]
DRAFT_4 = "http://json-schema.org/draft-04/schema#"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
TEXT, INTEGER = {"type": "string"}, {"type": "integer"}


def record(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def tool_of(schema, **options):
    return Tool.from_schema(lambda ctx, arguments: arguments, schema, name="echo", **options)


def parse(schema, arguments):
    return tool_of(schema).signature.arguments.parse(arguments)


def refusal(schema, arguments):
    with pytest.raises(ToolError) as raised:
        parse(schema, arguments)
    return str(raised.value).partition("arguments: ")[2].removesuffix(".")


def shown(schema, dialect="canonical"):
    return tool_of(schema).definition(dialect)["parameters"]


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"^\p{L}+$", "Zoé", "p{L}"),
        (r"^(?<twice>\w)\k<twice>$", "aa", "ab"),
        (r"^\d+$", "12", "١٢"),
        (r"^a$", "a", "a\n"),
        (r"^.$", "😀", "ab"),
        (r"^\u{1F600}$", "😀", "u"),
        (r"^[\p{L}\_\ \-]+$", "é_ -", "p{L}"),
        (r"^[\p{L}\w-.]+$", "é-.", ","),
        (r"^\d\-\d$", "1-2", "١-٢"),
        (r"^\\d-$", "\\d-", "1-"),
        (r"^(?<a>x){$", "x{", "x"),
        (r"b*", "a", 1.5),
        (r"^(?P<twice>a)(?P=twice)$", "aa", "a"),
        (r"(?i)^abc$", "ABC", "abd"),
        (r"\Aab\Z", "ab", "AabZ"),
        (r"^a{,2}$", "aa", "aaa"),
    ],
)
def test_patterns(pattern, good, bad):
    schema = record(value={"type": "string", "pattern": pattern})
    assert parse(schema, {"value": good}) == {"value": good}
    assert refusal(schema, {"value": bad}).startswith("value: ")
    assert shown(schema)["properties"]["value"]["pattern"] == pattern


def test_patterns_of_names():
    schema = {"patternProperties": {r"^\p{Lu}$": INTEGER, "(?i)^x_": TEXT}}
    closed, mixed = ({**schema, "additionalProperties": rule} for rule in (False, TEXT))
    assert parse(closed, {"É": 1, "X_a": "b"}) == {"É": 1, "X_a": "b"}
    assert refusal(closed, {"É": "a"}) == "É: 'a' is not of type 'integer'"
    assert refusal(closed, {"é": 1}).startswith("é: is unknown")
    assert parse(mixed, {"É": 1, "é": "a"}) == {"É": 1, "é": "a"}
    assert refusal(mixed, {"é": []}) == "é: [] is not of type 'string'"


def test_patterns_hold_below_a_reference_to_a_root_that_names_its_draft():
    schema = {"$schema": DRAFT_7, **record(name={"pattern": r"^\p{L}$"}, next={"$ref": "#"})}
    assert parse(schema, {"next": {"name": "é"}}) == {"next": {"name": "é"}}
    assert refusal(schema, {"next": {"name": "1"}}).startswith("next.name: '1' does not match")


SIZE = {"type": "string", "enum": ["S", "L"]}
COMPONENTS = {"components": {"schemas": {"Size": SIZE, "a b": {**SIZE, "nullable": True}}}}
TO_SIZE = {"$ref": "#/components/schemas/Size"}


@pytest.mark.parametrize(
    "value",
    [
        {**SIZE, "nullable": True},
        {**SIZE, "x-nullable": True},
        {"enum": ["S", None], "nullable": True},
        {"const": "S", "nullable": True},
        {**TO_SIZE, "nullable": True},
        {"allOf": [TO_SIZE], "nullable": True},
        {"oneOf": [TO_SIZE, INTEGER], "nullable": True},
        {"anyOf": [TO_SIZE, INTEGER], "nullable": True},
        {"$ref": "#/components/schemas/a%20b"},
    ],
    ids=str,
)
def test_nullable(value):
    schema = record("size", size=value) | COMPONENTS
    assert [parse(schema, {"size": each})["size"] for each in ("S", None)] == ["S", None]
    assert refusal(schema, {"size": "M"}).startswith("size: ")
    for dialect in DIALECTS:
        validator = Draft202012Validator(shown(schema, dialect))
        assert validator.is_valid({"size": None})
        assert "nullable" not in json.dumps(validator.schema)


def test_what_only_looks_like_a_keyword_is_left_alone():
    data = {"nullable": True, "$ref": "elsewhere", "id": None}
    schema = record(nullable=TEXT, required=TEXT, id={"default": data})
    assert shown(schema)["properties"] == schema["properties"]
    assert "is not of type" in refusal(record("a", a={**TEXT, "nullable": False}), {"a": None})


@pytest.mark.parametrize("draft", [{}, {"$schema": DRAFT_4}], ids=["unnamed", "named"])
@pytest.mark.parametrize(
    ("value", "good", "bad"),
    [
        ({"minimum": 0, "exclusiveMinimum": True}, 1, 0),
        ({"maximum": 5, "exclusiveMaximum": False}, 5, 6),
        ({"items": [TEXT, INTEGER]}, ["a", 1, None], ["a", "b"]),
        ({"items": [TEXT], "additionalItems": False}, ["a"], ["a", "b"]),
        ({"items": [TEXT], "additionalItems": INTEGER}, ["a", 1], ["a", "b"]),
        ({"dependencies": {"a": ["b"]}}, {"a": 1, "b": 2}, {"a": 1}),
        ({"dependencies": {"a": {"required": ["b"]}}}, {"b": 2}, {"a": 1}),
        ({"properties": {"a": {"required": True}, "b": {"required": False}}}, {"a": 1}, {"b": 1}),
        ({"type": "INTEGER", "description": None, "examples": {"one": 1}}, 1, "a"),
        ({"type": "object", "properties": [], "required": None}, {"a": 1}, 1),
        ({"properties": {"a": True, "b": False}}, {"a": 1}, {"b": 1}),
    ],
    ids=str,
)
def test_older_spellings(draft, value, good, bad):
    schema = draft | record(value=value)
    assert parse(schema, {"value": good}) == {"value": good}
    assert refusal(schema, {"value": bad}).startswith("value")
    for dialect in DIALECTS:
        Draft202012Validator.check_schema(shown(schema, dialect))


@pytest.mark.parametrize("reference", ["#/properties/pair/items/1", "#count"])
def test_a_reference_finds_what_respelling_has_moved(reference):
    pair = {"type": "array", "nullable": True, "items": [TEXT, {**INTEGER, "$anchor": "count"}]}
    schema = record(pair=pair, n={"$ref": reference})
    if reference == "#count":
        pair["prefixItems"] = pair.pop("items")
    assert shown(schema)["properties"]["n"] == INTEGER
    assert parse(schema, {"n": "4"}) == {"n": 4}


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        (record(a={"pattern": "("}), "not a regular expression"),
        (record(a={"pattern": r"\p{Nonsense}"}), "not a regular expression"),
        ({"patternProperties": {"(": {}}}, "not a regular expression"),
        ({"patternProperties": {r"\p{L}": {}}, "unevaluatedProperties": False}, "cannot have both"),
        ({"if": {"$ref": "http://127.0.0.1:9/a"}}, "none is fetched"),
        (record(a={"$dynamicRef": "http://127.0.0.1:9/a"}), "none is fetched"),
        (
            record(a={"$ref": "#/x/a"}) | {"x": {"a": {"$ref": "other.json"}}},
            "none is fetched",
        ),
        (record(a={"$ref": "#/$defs/gone"}), "not in it"),
        ({"properties": {"a": "string"}}, "'string' is not of type"),
        ({"anyOf": [TEXT, INTEGER]}, "must describe an object"),
    ],
    ids=str,
)
def test_a_schema_that_cannot_work_says_why(schema, reason):
    with pytest.raises(DefinitionError, match=reason):
        shown(schema)


@pytest.mark.parametrize("extra", [{}, {"additionalProperties": False}], ids=["open", "closed"])
def test_a_required_name_with_no_property(extra):
    schema = record("a", "b", a=TEXT) | extra
    for dialect in DIALECTS:
        assert shown(schema, dialect)["properties"] == {"a": TEXT, "b": {}}
    assert parse(schema, {"a": "x", "b": [1]}) == {"a": "x", "b": [1]}
    assert refusal(schema, {"a": "x"}) == "arguments: 'b' is a required property"
    assert refusal(schema, {"a": "x", "b": 1, "c": 1}).startswith("c: is unknown")


def test_a_required_name_does_not_close_a_free_map_or_escape_its_rule():
    schema = record(map={"type": "object", "required": ["a"], "additionalProperties": INTEGER})
    assert shown(schema)["properties"]["map"]["properties"] == {"a": INTEGER}
    assert parse(schema, {"map": {"a": "1", "b": 2}}) == {"map": {"a": 1, "b": 2}}
    assert refusal(schema, {"map": {"a": []}}) == "map.a: [] is not of type 'integer'"


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_array_is_shown_with_items(dialect):
    bare = {"type": "array"}
    schema = record(
        a=bare,
        b={"type": "array", "items": bare},
        c={"type": ["array", "null"]},
        d={"anyOf": [bare, TEXT]},
        e={"type": "array", "items": True},
        f={"type": "array", "prefixItems": [bare], "items": False},
    )

    def typed(pair: tuple[int, str]): ...

    for tool, count in ((tool_of(schema), 8), (function_tool(typed), 1)):
        nodes = subschemas(tool.definition(dialect)["parameters"])
        arrays = [node for node in nodes if "array" in kinds_of(node)]
        assert [type(node.get("items")) for node in arrays] == [dict] * count


def test_an_array_keeps_the_items_that_it_refers_to():
    schema = record(a={"type": "array", "$ref": "#/$defs/words"})
    schema["$defs"] = {"words": {"items": TEXT}}
    assert shown(schema)["properties"]["a"] == {"type": "array", "items": TEXT}


CARD = record(
    "kind", "number", kind={"const": "card"}, number=INTEGER, note={**TEXT, "nullable": True}
)
CASH = record("kind", "coins", kind={"const": "cash"}, coins=INTEGER)
PAYMENT = {
    "$defs": {"Card": CARD, "Cash": CASH | {"additionalProperties": False}},
    "oneOf": [{"$ref": "#/$defs/Card"}, {"$ref": "#/$defs/Cash"}],
}
LOOKUP = record(id=INTEGER, email=TEXT) | {"oneOf": [{"required": ["id"]}, {"required": ["email"]}]}
PAYMENT_RULE = (
    'Give exactly one of these: (kind="card", number, optional note) or (kind="cash", coins).'
)


def test_a_union_at_the_root_is_shown_as_one_object():
    assert shown(PAYMENT) == {
        "type": "object",
        "description": PAYMENT_RULE,
        "properties": {
            "kind": {"type": "string", "enum": ["card", "cash"]},
            "number": INTEGER,
            "note": {"anyOf": [TEXT, {"type": "null"}]},
            "coins": INTEGER,
        },
        "required": ["kind"],
    }


@pytest.mark.parametrize(
    ("schema", "arguments", "reason"),
    [
        (PAYMENT, {"kind": "card"}, "arguments: 'number' is a required property"),
        (PAYMENT, {"kind": "card", "number": []}, "number: [] is not of type 'integer'"),
        (
            PAYMENT,
            {"kind": "cash", "coins": 1, "number": 2},
            "number: is unknown (known names: kind, coins)",
        ),
        (
            LOOKUP,
            {},
            "arguments: fits none of the alternatives: "
            "('id' is a required property) or ('email' is a required property)",
        ),
        (
            LOOKUP,
            {"id": 1, "email": "a"},
            "arguments: fits more than one of the alternatives, but must fit exactly one",
        ),
    ],
)
def test_the_true_union_validates_and_says_what_is_wrong(schema, arguments, reason):
    assert refusal(schema, arguments) == reason


def test_the_nulls_that_strict_mode_sends_for_another_branch_are_dropped():
    assert tool_of(PAYMENT).definition("strict")["strict"] is True
    sent = {"kind": "cash", "coins": "2", "number": None, "note": None}
    assert parse(PAYMENT, sent) == {"kind": "cash", "coins": 2}


def test_all_of_at_the_root_joins_its_parts():
    first = record("a", a=INTEGER, inner=record(x=TEXT))
    schema = {"allOf": [first, record("b", a={"maximum": 3}, b=TEXT, inner=record(y=TEXT))]}
    assert shown(schema)["required"] == ["a", "b"]
    assert shown(schema)["properties"]["a"] == {"type": "integer", "maximum": 3}
    inner = {"x": "", "y": ""}
    assert parse(schema, {"a": "3", "b": "", "inner": inner}) == {"a": 3, "b": "", "inner": inner}
    assert refusal(schema, {"a": 4, "b": ""}) == "a: 4 is greater than the maximum of 3"


def test_a_property_that_a_condition_adds_is_shown():
    condition = {"if": record("a", a={"const": 1}), "then": record("b", b=TEXT)}
    schema = record(a=INTEGER) | {"allOf": [condition]}
    assert shown(schema)["properties"] == {"a": INTEGER, "b": TEXT}
    assert refusal(schema, {"a": 1}) == "arguments: 'b' is a required property"


def test_what_the_user_must_give_is_hidden_in_every_branch():
    arguments = tool_of(PAYMENT, requires_user_input=["number"]).signature.arguments
    assert "number" not in json.dumps(arguments.schema)
    assert arguments.parse({"kind": "card"}) == {"kind": "card"}
    with pytest.raises(ToolError, match="number: is unknown"):
        arguments.parse({"kind": "card", "number": 1})
    with pytest.raises(ToolError, match="'number' is a required"):
        arguments.check({"kind": "card"}, ["number"])


@pytest.mark.parametrize(
    "backend", ["local", "livekit", "signalwire", "agno", "smallest", "pipecat", "openai-agents"]
)
async def test_a_union_at_the_root_on_every_backend(scripted_model, backend):
    if not installed_plugins().backend(backend).installed:
        pytest.skip(f"{backend} is not installed")
    scripted_model.add(call("echo", kind="cash"), call("echo", kind="cash", coins=2), "Paid.")
    app = App(Agent("Take payment.", tools=[tool_of(PAYMENT)]))
    async with app.chat(backend, model=scripted_model.model) as chat:
        refused, paid = (await chat.send("Pay.")).calls
    assert "'coins' is a required property" in refused.text
    assert json.loads(paid.text) == {"kind": "cash", "coins": 2}
    offered = scripted_model.requests[0].tools["echo"]
    assert list(offered["parameters"]["properties"]) == ["kind", "number", "note", "coins"]
    assert not offered["parameters"].keys() & UNIONS
    assert "Give exactly one of these" in json.dumps(offered)


NAMES = st.sampled_from("abc")
MEMBERS = st.sampled_from(
    [
        *(TEXT, INTEGER, True, {"const": "x"}, {"enum": ["x", "y"]}, {"maximum": 1}),
        *({"type": "array"}, {"type": ["array", "null"]}, {"type": "object", "required": ["a"]}),
    ]
)
RECORDS = st.fixed_dictionaries(
    {},
    optional={
        "type": st.just("object"),
        "properties": st.dictionaries(NAMES, MEMBERS),
        "required": st.lists(NAMES, unique=True, max_size=1),
    },
)
ROOTS = st.recursive(
    RECORDS,
    lambda inner: st.builds(
        lambda own, unions: own | unions,
        RECORDS,
        st.dictionaries(st.sampled_from(UNIONS), st.lists(inner, min_size=1, max_size=3)),
    ),
    max_leaves=4,
)
VALUES = st.dictionaries(NAMES, st.sampled_from(["x", "y", 1, 2, [], {"a": 1}]))


@settings(max_examples=150, derandomize=True, deadline=None)
@given(ROOTS, st.lists(VALUES, min_size=4, max_size=4))
def test_any_root_is_shown_plain_and_nothing_that_breaks_it_gets_through(schema, calls):
    before, tool = copy.deepcopy(schema), tool_of(schema)
    for dialect in DIALECTS:
        parameters = tool.definition(dialect)["parameters"]
        Draft202012Validator.check_schema(parameters)
        assert (parameters["type"], parameters.keys() & UNIONS) == ("object", set())
        assert set(parameters.get("required", ())) <= parameters["properties"].keys()
    for arguments in calls:
        try:
            values = tool.signature.arguments.parse(arguments)
        except ToolError:
            continue
        Draft202012Validator(schema).validate(values)
    assert schema == before


def test_signalwires_validator_accepts_them():
    sdk = pytest.importorskip("signalwire")
    odd = record("a", "b", a={"type": "array", "nullable": True}, c={**TEXT, "pattern": r"\p{L}"})
    judge = sdk.AgentBase("judge").schema_utils
    for schema in (PAYMENT, LOOKUP, odd):
        (definition,) = export_tools([tool_of(schema)], "signalwire")
        function = {"function": "f", "description": "F.", "parameters": definition["parameters"]}
        document = {"prompt": {"text": "Help."}, "SWAIG": {"functions": [function]}}
        assert judge.validate_verb("ai", document) == (True, [])


def test_a_typed_tool_imports_none_of_the_libraries():
    program = (
        "import asyncio, sys, toolspan\n"
        "def count(n: int): return [n]\n"
        "print(asyncio.run(toolspan.function_tool(count).invoke({'n': '1'})).text)\n"
        "print(sys.modules.keys() & {'jsonschema', 'regress', 'pandas', 'numpy'})\n"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "[1]\nset()\n"
