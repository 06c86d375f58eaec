import asyncio
import dataclasses
import enum
import json
import re
from datetime import date, datetime
from decimal import Decimal
from typing import Literal
from uuid import UUID

from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from pydantic import TypeAdapter, create_model
from pydantic_core import to_json

from toolspan.testing.conformance.arguments import taking
from toolspan.tools.docstring import split_docstring

Colour = enum.Enum("Colour", {"RED": "red", "NONE": "None"})

# Each is a type and a strategy for its values.
leaves = st.sampled_from(
    [
        (int, st.integers()),
        (float, st.floats(allow_nan=False, allow_infinity=False)),
        (bool, st.booleans()),
        (str, st.text() | st.sampled_from(["null", "true", "[1]", "007", "NaN", " "])),
        (date, st.dates()),
        (datetime, st.datetimes().map(lambda value: value.replace(fold=0))),
        (Decimal, st.decimals(-(10**9), 10**9, places=2)),
        (UUID, st.uuids()),
        (Colour, st.sampled_from(Colour)),
        (Literal[1, "a"], st.sampled_from([1, "a"])),
    ]
)


def record(make, one, other):
    cls = make({"a": one[0], "title": other[0]})
    return cls, st.builds(cls, a=one[1], title=other[1])


def containers(inner):
    makers = st.sampled_from(
        [
            lambda fields: create_model("Model", **fields),
            lambda fields: dataclasses.make_dataclass("Record", fields.items()),
        ]
    )
    return st.one_of(
        inner.map(lambda t: (list[t[0]], st.lists(t[1], max_size=3))),
        inner.map(lambda t: (dict[str, t[0]], st.dictionaries(st.text(), t[1], max_size=3))),
        inner.map(lambda t: (t[0] | None, t[1] | st.none())),
        st.builds(lambda a, b: (tuple[a[0], b[0]], st.tuples(a[1], b[1])), inner, inner),
        st.builds(record, makers, inner, inner),
    )


types = st.recursive(leaves, containers, max_leaves=4)
json_data = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 2) | st.floats() | st.text('1a[]{}" ', max_size=4),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["a", "title", "x"]), inner)
        | inner.map(json.dumps)
    ),
    max_leaves=5,
)


@settings(max_examples=120)
@given(types, st.data())
def test_a_value_reaches_the_body_unchanged(described, data):
    kind, value, seen = described[0], data.draw(described[1]), []
    tool = taking(kind, seen)
    text = to_json({"value": value}).decode()
    Draft202012Validator(tool.parameters).validate(json.loads(text))
    for each in (text, json.dumps(text)):  # Text within text takes the mending path.
        asyncio.run(tool.invoke(each))
    assert repr(seen) == repr([value, value])


@settings(max_examples=120)
@given(types, st.lists(st.text() | json_data.map(lambda v: json.dumps({"value": v})), max_size=6))
def test_no_text_raises_or_gives_a_wrong_type(described, texts):
    seen = []
    tool = taking(described[0], seen)
    outcomes = [asyncio.run(tool.invoke(text)) for text in texts]
    assert not any(outcome.error_id for outcome in outcomes)
    assert len(seen) == sum(not outcome.is_error for outcome in outcomes)
    for value in seen:
        assert repr(TypeAdapter(described[0]).validate_python(value, strict=True)) == repr(value)


SHAPES = ["@", "", "Args:", "Returns:", "Parameters\n----------", "day: @", "other: @"]
SHAPES += ["day (str): @", "day : str", ":param day: @", ":param other: @", ":returns: @", "- @"]


@settings(max_examples=300)
@given(st.lists(st.tuples(st.sampled_from([0, 2, 4, 8]), st.sampled_from(SHAPES)), max_size=12))
def test_no_docstring_line_is_lost(lines):
    doc = "\n".join(" " * n + shape.replace("@", f"w{i}w") for i, (n, shape) in enumerate(lines))
    description, entries = split_docstring(doc, {"day"})
    shown = description + entries.get("day", "")
    assert sorted(re.findall(r"w\d+w", shown)) == sorted(re.findall(r"w\d+w", doc))
