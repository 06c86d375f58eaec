"""LiveKit's own tools in a toolspan app."""

from __future__ import annotations

import pytest

import toolspan
from toolspan import Agent, App, DefinitionError, Toolset, export_tools
from toolspan.testing import call

pytest.importorskip("livekit.agents")

from livekit import agents
from livekit.agents import RunContext, function_tool, llm

LOCK = {"type": "object", "properties": {"gate": {"type": "integer"}}, "required": ["gate"]}


@function_tool
async def stock(item: str, boxes: int = 1) -> dict:
    """Count the stock.

    Args:
        item: What to count.

    Never guess.
    """
    if item == "gold":
        raise llm.ToolError("We keep no gold.")
    return {"count": boxes * 12}


@function_tool(raw_schema={"name": "lock", "description": "Lock a gate.", "parameters": LOCK})
async def lock(raw_arguments: dict) -> str:
    return f"Locked {raw_arguments['gate']!r}."


@function_tool
async def remember(context: RunContext[dict], name: str) -> str:
    context.userdata["name"] = name
    context.session.generate_reply(instructions="Ask them to hold.")
    return type(context).__module__


class Lamps(llm.Toolset):
    def __init__(self):
        super().__init__(id="lamps", tools=[llm.Toolset(id="gates", tools=[lock])])
        self.room = "hall"

    @function_tool(name="switch_on", description="Light the room.")
    async def light(self, context: toolspan.RunContext, level: int) -> str:
        context.userdata["level"] = level
        return f"The {self.room} is at {level}."


async def test_functions_and_toolsets_run_on_every_backend(toolspan_backend, scripted_model):
    steps = [
        call("stock", item="tea", boxes="2"),
        call("stock", item="gold"),
        call("lock", gate="3"),
        call("switch_on", level=4),
    ]
    scripted_model.add(*steps, "Done.")
    app = App(Agent("Help.", tools=[stock, Lamps()]))
    async with app.chat(toolspan_backend, model=scripted_model.model) as chat:
        turn = await chat.send("Go.")
        assert chat.userdata == {"level": 4}
    assert [(each.text, each.is_error) for each in turn.calls] == [
        ('{"count":24}', False),
        ("We keep no gold.", True),
        ("Locked 3.", False),
        ("The hall is at 4.", False),
    ]


def test_descriptions_and_flags_are_kept():
    @function_tool(flags=llm.ToolFlag.IGNORE_ON_ENTER)
    async def confirm() -> None: ...

    chosen = Toolset(tools=[stock, Lamps(), confirm], exclude=["lock"])
    tools = {each.id: each.info for each in export_tools(chosen, "livekit")}
    assert list(tools) == ["stock", "switch_on", "confirm"]
    assert tools["stock"].raw_schema["description"] == "Count the stock.\n\nNever guess."
    assert tools["switch_on"].raw_schema["description"] == "Light the room."
    assert tools["confirm"].flags == llm.ToolFlag.IGNORE_ON_ENTER


async def test_livekits_ways_to_stay_silent(scripted_model):
    @function_tool
    async def stop() -> None:
        raise llm.StopResponse

    @function_tool
    async def hush() -> llm.ToolResult:
        return llm.ToolResult("Kept.", reply_required=False)

    scripted_model.add([call("stop"), call("hush")])
    async with App(Agent(tools=[stop, hush])).chat("local", model=scripted_model.model) as chat:
        turn = await chat.send("Go.")
    assert (turn.text, [each.text for each in turn.calls]) == ("", ["", "Kept."])


async def test_a_tool_with_livekits_context_gets_it_on_livekit(scripted_model):
    def answer(request):
        return "Please hold." if "hold" in request.instructions else "Done."

    scripted_model.add(call("remember", name="Ada"), answer, answer)
    async with App(Agent(tools=[remember])).chat("livekit", model=scripted_model.model) as chat:
        turn = await chat.send("I am Ada.")
        assert chat.userdata == {"name": "Ada"}
    assert (turn.text, turn.calls[0].text) == ("Please hold. Done.", RunContext.__module__)
    (hold,) = [each for each in scripted_model.requests if "hold" in each.instructions]
    assert not hold.tools


def test_it_is_refused_elsewhere_with_the_line_to_change():
    with pytest.raises(DefinitionError, match=r"'remember'.*`from toolspan import RunContext`"):
        App(Agent(tools=[remember])).build("local", model="any")


async def test_a_native_handoff_is_an_error_with_the_line_to_change(scripted_model):
    @function_tool
    async def leave():
        return agents.Agent(instructions="Bill."), "Leaving."

    scripted_model.add(call("leave"), "Sorry.")
    async with App(Agent(tools=[leave])).chat("livekit", model=scripted_model.model) as chat:
        assert "from toolspan import Agent" in (await chat.send("Go.")).calls[0].text


class Remote(llm.Toolset):
    async def setup(self):
        return self


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (function_tool(stock.__wrapped__, on_duplicate="reject"), "on_duplicate"),
        (Remote(id="remote"), "setup"),
        (llm.ProviderTool(id="web_search"), "not a function tool"),
    ],
)
def test_what_cannot_be_kept_is_refused(source, reason):
    with pytest.raises(DefinitionError, match=reason):
        App(Agent(tools=[source])).build("livekit", model="any")


class Notes(llm.Toolset):
    def __init__(self):
        super().__init__(id="notes")
        self.notes = []

    @function_tool
    async def note(self, text: str) -> list:
        self.notes.append(text)
        return self.notes


@pytest.mark.parametrize(
    "make",
    [
        lambda: Agent(tools=[Notes()]),
        lambda: Agent(tools=Notes().tools),
        lambda: Agent(tools=[llm.Toolset(id="outer", tools=[Notes()])]),
        lambda: lambda: Agent(tools=[Notes()]),
    ],
)
async def test_a_toolsets_data_belongs_to_one_conversation(toolspan_backend, scripted_model, make):
    app = App(make())
    for _ in range(2):
        async with app.chat(toolspan_backend, model=scripted_model.model) as chat:
            for text in "ab":
                scripted_model.add(call("note", text=text), "Done.")
                await chat.send("Note it.")
        assert scripted_model.last.results == ['["a"]', '["a","b"]']
