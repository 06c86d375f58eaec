import json
from typing import Annotated, Any, Literal

import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field

from toolspan import Agent, App, function_tool
from toolspan.testing import call
from toolspan.tools.schema import subschemas


class Book(BaseModel):
    title: str
    default: dict[str, str] | None = None


class Node(BaseModel):
    name: Annotated[str, Field(min_length=2)]
    next: "Node | None" = None


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


@function_tool
def shelve(book: Book, spare: Book, labels: dict = {"title": "kept"}): ...


@function_tool
def walk(node: Node, pet: Annotated[Cat | Dog, Field(discriminator="kind")], steps: int = 2):
    return [node.next, steps]


def keywords(schema):
    return {key for node in subschemas(schema) for key in node}


def test_canonical_is_compact():
    assert not keywords(shelve.parameters) & {"title", "$ref", "$defs"}
    properties = shelve.parameters["properties"]
    assert properties["book"] == properties["spare"]
    assert list(properties["book"]["properties"]) == ["title", "default"]
    assert properties["labels"]["default"] == {"title": "kept"}


def test_only_recursive_types_keep_a_reference():
    assert list(walk.parameters["$defs"]) == ["Node"]
    validator = Draft202012Validator(walk.parameters)
    chain = {"name": "aa", "next": {"name": "bb", "next": {"name": "cc"}}}
    assert validator.is_valid({"node": chain, "pet": {"kind": "cat"}})
    chain["next"]["next"]["name"] = "c"
    assert not validator.is_valid({"node": chain, "pet": {"kind": "cat"}})


async def test_strict_form():
    definition = walk.definition("strict")
    assert definition["strict"] is True
    for node in subschemas(definition["parameters"]):
        assert not node.keys() & {"default", "oneOf", "minLength"}
        assert "$ref" not in node or len(node) == 1
        if "properties" in node:
            assert (node["required"], node["additionalProperties"]) == (
                [*node["properties"]],
                False,
            )
    assert "minLength: 2" in json.dumps(definition)
    sent = {"node": {"name": "aa", "next": None}, "pet": {"kind": "dog"}, "steps": None}
    Draft202012Validator(definition["parameters"]).validate(sent)
    assert (await walk.invoke(sent)).text == "[null,2]"


@pytest.mark.parametrize("kind", [dict[str, int], Any, list, tuple[int, str]])
def test_what_strict_cannot_express_is_sent_as_it_is(kind):
    def body(value: kind): ...

    tool = function_tool(body)
    assert tool.definition("strict") == tool.definition()


def test_portable_form():
    before = json.dumps(walk.parameters)
    portable = walk.definition("portable")["parameters"]
    assert not keywords(portable) & {"$ref", "$defs", "default", "const", "oneOf"}
    assert "default: 2" in portable["properties"]["steps"]["description"]
    assert json.dumps(walk.parameters) == before


async def test_the_dialect_is_a_setting(scripted_model):
    scripted_model.add(call("walk", node={"name": "a"}, pet={"kind": "cat"}), "No.")
    app = App(Agent(tools=[walk, shelve]), model=scripted_model.model)
    async with app.chat("local", tool_schema="strict") as chat:
        assert "at least 2 characters" in (await chat.send("Go.")).calls[0].text
    assert [each.get("strict") for each in scripted_model.last.tools.values()] == [True, None]
