"""Does each right call in the Berkeley Function Calling Leaderboard reach a typed function intact?

Pass the folder that holds BFCL_v4_simple_python.json and possible_answer/. The data is by the
Gorilla project at UC Berkeley, and is not part of toolspan.
"""

import asyncio
import inspect
import json
import sys
from pathlib import Path
from typing import Any, Literal, NotRequired

from jsonschema import Draft202012Validator
from pydantic_core import to_jsonable_python
from typing_extensions import TypedDict

from toolspan import Agent, App, function_tool
from toolspan.testing import ScriptedModel, call

FILE = "BFCL_v4_simple_python.json"
SCALARS = {"string": str, "integer": int, "float": float, "boolean": bool, "any": Any}
JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": None}
LEFT_OUT = object()


def python_type(schema):
    kind = schema.get("type", "any")
    if kind in ("array", "tuple"):
        item = python_type(schema.get("items", {}))
        return list[item] if kind == "array" else tuple[item, ...]
    if kind == "dict" and schema.get("properties"):
        fields = {k: NotRequired[python_type(v)] for k, v in schema["properties"].items()}
        return TypedDict("Record", fields)
    if kind == "dict":
        return dict[str, Any]
    return Literal[tuple(schema["enum"])] if "enum" in schema else SCALARS[kind]


def json_schema(schema):
    """The definition in standard terms, to judge independently whether an answer fits it."""
    kind = JSON_TYPES.get(schema.get("type"), schema.get("type"))
    standard = {"type": kind} if kind else {}
    if "enum" in schema and kind != "array":
        standard["enum"] = schema["enum"]
    if "items" in schema:
        standard["items"] = json_schema(schema["items"])
    if schema.get("properties"):
        standard["properties"] = {k: json_schema(v) for k, v in schema["properties"].items()}
        standard |= {"required": schema.get("required", []), "additionalProperties": False}
    return standard


def first_choice(value):
    """An answer lists alternatives under each key, and "" means that it may be left out."""
    if isinstance(value, list):
        return [first_choice(each) for each in value]
    if isinstance(value, dict):
        given = {
            key: [each for each in options if each not in ("", None)]
            for key, options in value.items()
        }
        return {key: first_choice(options[0]) for key, options in given.items() if options}
    return value


def typed_tool(definition, received):
    async def body(**arguments):
        received.append({key: value for key, value in arguments.items() if value is not LEFT_OUT})
        return "ok"

    schema = definition["parameters"]
    body.__signature__ = inspect.Signature(
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            annotation=python_type(each),
            default=inspect.Parameter.empty if name in schema["required"] else LEFT_OUT,
        )
        for name, each in schema["properties"].items()
    )
    name = definition["name"].replace(".", "_")
    return function_tool(body, name=name, description=definition["description"])


def read_cases(folder):
    def rows(path):
        return {row["id"]: row for row in map(json.loads, path.read_text("utf-8").splitlines())}

    answers = rows(folder / "possible_answer" / FILE)
    for key, question in rows(folder / FILE).items():
        (answer,) = answers[key]["ground_truth"][0].values()
        yield key, question["function"][0], first_choice(answer)


async def main(folder):
    cases = list(read_cases(folder))
    fitting = [
        c for c in cases if Draft202012Validator(json_schema(c[1]["parameters"])).is_valid(c[2])
    ]
    print(f"{len(fitting)} of {len(cases)} answers fit their own definitions.")
    with ScriptedModel() as model:
        for backend in ("local", "livekit", "signalwire", "agno", "smallest"):
            altered = []
            for key, definition, arguments in fitting:
                received = []
                tool = typed_tool(definition, received)
                model.add(call(tool.name, json.dumps(arguments)), "Done.")
                async with App(Agent(tools=[tool])).chat(backend, model=model.model) as chat:
                    await chat.send("Go.")
                if to_jsonable_python(received) != [arguments]:
                    altered.append(key)
            print(f"{backend}: {len(fitting) - len(altered)} intact", *altered, flush=True)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
