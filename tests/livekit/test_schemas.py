"""The `portable` dialect, through the converters that LiveKit ships for Gemini and Anthropic."""

import enum
import json
from datetime import date
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, Field

from toolspan import export_tools

pytest.importorskip("livekit.agents")

from jsonschema import Draft202012Validator
from livekit.agents import llm


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


class Part(BaseModel):
    name: str
    parts: list["Part"] = []


def order(
    part: Part,
    size: Size,
    kind: Literal["gift"],
    floor: Literal[1, 2],
    place: tuple[float, float],
    day: date,
    labels: set[str],
    extras: dict[str, Any],
    count: Annotated[int, Field(gt=0, le=8)] = 1,
    note: str | None = None,
) -> str:
    """Place an order."""
    return "Ordered."


def nothing() -> str:
    """Take no arguments."""
    return "Done."


@pytest.fixture
def tools():
    return llm.ToolContext(export_tools([order, nothing], "livekit", tool_schema="portable"))


def test_gemini(tools):
    types = pytest.importorskip("google.genai.types")
    declarations = tools.parse_function_tools("google")
    assert [types.FunctionDeclaration(**each).name for each in declarations] == ["order", "nothing"]
    # Gemini's own schema type refuses every keyword that it does not know.
    schema = types.Schema.model_validate(declarations[0]["parameters_json_schema"])
    assert schema.properties["size"].enum == ["small", "large"]


def test_anthropic(tools):
    schema = tools.parse_function_tools("anthropic")[0]["input_schema"]
    Draft202012Validator.check_schema(schema)
    assert (schema["type"], len(schema["properties"])) == ("object", 10)
    for keyword in ("$ref", "$defs", "default", "const", "prefixItems"):
        assert f'"{keyword}":' not in json.dumps(schema)
