"""The server's behaviour, seen by the official client in this process, on both protocol eras."""

import asyncio
import base64
from typing import Annotated

import pytest

pytest.importorskip("mcp.server")

from mcp import Client, MCPError, types
from mcp.server import Server
from mcp.server.connection import Connection

from toolspan import (
    Agent,
    App,
    Choices,
    ConfigError,
    DefinitionError,
    Media,
    RunContext,
    ToolFlag,
    ToolResult,
    function_tool,
    spoken_confirmation,
)
from toolspan.testing import call
from toolspan.testing.conformance.rig import eventually
from toolspan_mcp import MCPToolset
from toolspan_mcp.server.private import connection_of


@pytest.fixture(params=["auto", "legacy"])
def mode(request):
    return request.param


def add(ctx: RunContext, item: str) -> list[str]:
    """Add an item."""
    ctx.userdata.setdefault("items", []).append(item)
    return ctx.userdata["items"]


class Till(Agent):
    instructions = "Take payment."

    @function_tool(flags=ToolFlag.IGNORE_ON_ENTER)
    def pay(self, ctx: RunContext) -> str:
        return f"Paid for {ctx.userdata['items']}."


def to_till() -> Till:
    return Till()


def served(*tools, **options):
    return App(Agent("Take the order.", tools=tools), **options).build("mcp")


async def texts(client, name, **arguments):
    return [each.text for each in (await client.call_tool(name, arguments)).content]


async def names(client):
    return [each.name for each in (await client.list_tools()).tools]


async def test_it_is_the_sdks_server_and_needs_no_model(mode):
    server = served(add)
    assert isinstance(server, Server)
    async with Client(server, mode=mode) as client:
        (tool,) = (await client.list_tools()).tools
        assert client.instructions == "Take the order."
        assert client.server_capabilities.tools.list_changed
    assert (tool.description, tool.input_schema) == ("Add an item.", function_tool(add).parameters)


async def test_each_client_has_its_own_state_until_it_leaves(mode):
    ended = []
    server = served(add, on_end=lambda ctx: ended.append(ctx.userdata["items"]))
    async with Client(server, mode=mode) as one:
        async with Client(server, mode=mode) as other:
            await texts(one, "add", item="tea")
            assert await texts(other, "add", item="jam") == ['["jam"]']
        assert await texts(one, "add", item="milk") == ['["tea","milk"]']
        assert ended == [["jam"]]
    assert (ended, server.conversations) == ([["jam"], ["tea", "milk"]], {})


async def test_first_requests_that_overlap_share_one_conversation():
    async with Client(served(add), mode="2026-07-28") as client:
        await asyncio.gather(*(texts(client, "add", item="a") for _ in range(3)))
        assert await texts(client, "add", item="b") == ['["a","a","a","b"]']


async def test_the_step_limit_is_left_to_the_host(mode):
    async with Client(served(add, max_tool_steps=1), mode=mode) as client:
        results = [await client.call_tool("add", {"item": "tea"}) for _ in range(3)]
        assert await names(client) == ["add"]
    assert not any(each.is_error for each in results)


async def test_a_handoff_changes_one_clients_tools_and_gives_the_instructions_once(mode):
    server = served(add, to_till)
    async with Client(server, mode=mode) as client, Client(server, mode=mode) as other:
        await texts(client, "add", item="tea")
        result, instructions = await texts(client, "to_till")
        assert (result, instructions.splitlines()[-1]) == ("Transferred to till.", "Take payment.")
        assert (await names(client), await names(other)) == (["pay"], ["add", "to_till"])
        assert await texts(client, "pay") == ["Paid for ['tea']."]
        assert (await client.call_tool("add", {"item": "jam"})).is_error


async def test_a_handoff_with_text_completes_at_once(mode):
    def politely() -> tuple[Till, str]:
        return Till(), "Say that the till is next."

    async with Client(served(politely), mode=mode) as client:
        assert (await texts(client, "politely"))[0] == "Say that the till is next."
        assert await names(client) == ["pay"]


async def test_a_listening_client_is_told_that_the_tools_changed():
    async with (
        Client(served(to_till)) as client,
        client.listen(tools_list_changed=True) as changes,
    ):
        await texts(client, "to_till")
        assert type(await anext(aiter(changes))).__name__ == "ToolsListChanged"


def book(ctx: RunContext, slot: Annotated[str, Choices(lambda ctx: ctx.userdata)]) -> None:
    ctx.userdata.remove(slot)


def book_noon(ctx: RunContext) -> None:
    ctx.userdata.remove("noon")


@pytest.mark.parametrize(
    ("tools", "name", "arguments"),
    [
        ([book], "book", {"slot": "noon"}),
        (lambda ctx: [book_noon] if "noon" in ctx.userdata else [], "book_noon", {}),
    ],
    ids=["choices", "chosen tools"],
)
async def test_a_client_is_told_when_what_is_offered_changes(tools, name, arguments):
    told = []

    async def note(message):
        told.append(message.method)

    server = App(Agent(tools=tools), userdata=lambda: ["noon", "dusk"]).build("mcp")
    async with Client(server, mode="legacy", message_handler=note) as client:
        await client.call_tool("book", {"slot": "dawn"})  # It is refused, so nothing changes.
        assert "noon" in str(await client.list_tools())
        await client.call_tool(name, arguments)
        assert "noon" not in str(await client.list_tools())
        await eventually(lambda: told)
    assert told == ["notifications/tools/list_changed"]


async def test_read_only_is_a_hint_both_ways():
    server = served(add, function_tool(lambda: "9", name="look", read_only=True))
    async with Client(server) as client:
        hints = [each.annotations for each in (await client.list_tools()).tools]
    assert hints == [None, types.ToolAnnotations(read_only_hint=True)]
    toolset = MCPToolset(server)
    assert [each.read_only for each in toolset.tools] == [False, True]
    await toolset.aclose()


async def test_a_cancelled_call_runs_to_its_end_and_its_handoff_is_kept(mode):
    started, release = asyncio.Event(), asyncio.Event()

    async def slowly() -> Till:
        started.set()
        await release.wait()
        return Till()

    async with Client(served(slowly), mode=mode) as client:
        waiting = asyncio.create_task(client.call_tool("slowly"))
        await started.wait()
        waiting.cancel()
        await asyncio.wait([waiting])
        assert await names(client) == ["slowly"]
        release.set()
        while await names(client) != ["pay"]:
            await asyncio.sleep(0.01)
        assert "Take payment." in (await texts(client, "slowly"))[-1]


async def test_media_goes_as_content_blocks(mode):
    media = [
        Media("image/png", b"picture"),
        Media("audio/wav", b"sound"),
        Media("application/pdf", b"bill", name="my bill.pdf"),
        Media("video/mp4", url="https://example.com/tour.mp4"),
    ]
    show = function_tool(lambda: ToolResult("Here.", media), name="show")
    async with Client(served(show), mode=mode) as client:
        text, image, audio, file, link = (await client.call_tool("show")).content
    assert (text.text, image.type, audio.type, link.uri) == (
        "Here.",
        "image",
        "audio",
        media[3].url,
    )
    sent = [base64.b64decode(each) for each in (image.data, audio.data, file.resource.blob)]
    assert sent == [b"picture", b"sound", b"bill"]


async def test_the_chat_host_shows_a_result_image_to_the_model(scripted_model):
    picture = Media("image/png", b"picture")
    app = App(Agent(tools=[function_tool(lambda: ToolResult("Here.", [picture]), name="show")]))
    scripted_model.add(call("show"), "Nice.")
    async with app.chat("mcp", model=scripted_model.model) as chat:
        await chat.send("Show me.")
    assert picture.as_url() in str(scripted_model.last.body)


async def test_a_cancelled_send_keeps_its_call_in_the_history(scripted_model):
    async def pay() -> str:
        sending.cancel()
        return "Paid."

    scripted_model.add(call("pay"), "Done.", "Yes.")
    async with App(Agent(tools=[pay])).chat("mcp", model=scripted_model.model) as chat:
        sending = asyncio.create_task(chat.send("Pay."))
        await asyncio.wait([sending])
        await chat.send("Did it work?")
    assert (sending.cancelled(), scripted_model.last.results) == (True, ["Paid."])


async def test_an_error_inside_a_chat_keeps_its_type(scripted_model):
    with pytest.raises(KeyError):
        async with App(Agent()).chat("mcp", model=scripted_model.model):
            raise KeyError


async def test_instructions_that_raise_are_masked_and_the_conversation_ends(mode):
    ended = []
    app = App(Agent(lambda ctx: ctx.userdata["hunter2"]), on_end=ended.append)
    with pytest.raises(ExceptionGroup) as raised:
        async with Client(app.build("mcp"), mode=mode):
            pass
    assert raised.group_contains(MCPError)
    assert not raised.group_contains(Exception, match="hunter2")
    assert len(ended) == 1


async def test_a_resolver_can_ask_the_clients_user():
    async def ask(ctx, request):
        schema = {"type": "object", "properties": {}}
        answer = await ctx.native.session.elicit_form(f"Add {request.arguments['item']}?", schema)
        return answer.action == "accept"

    async def user(context, params):
        return types.ElicitResult(action="accept" if "tea" in params.message else "decline")

    server = served(function_tool(add, requires_confirmation=True), resolver=ask)
    async with Client(server, mode="legacy", elicitation_callback=user) as client:
        assert "not approved" in (await texts(client, "add", item="jam"))[0]
        assert await texts(client, "add", item="tea") == ['["tea"]']


async def test_repeating_a_call_is_never_taken_for_the_callers_yes():
    spoken = spoken_confirmation()
    tool = function_tool(add, requires_confirmation=True)
    with pytest.raises(DefinitionError, match="cannot see"):
        served(tool, resolver=spoken)
    async with Client(served(tool, resolver=lambda ctx, request: spoken(ctx, request))) as client:
        for _ in range(3):
            assert "has not run" in (await texts(client, "add", item="tea"))[0]


@pytest.mark.parametrize(
    ("settings", "fix"),
    [
        ({"host": "0.0.0.0"}, "Set token"),
        ({"host": "0.0.0.0", "token": ""}, "Set token"),
        ({"workers": 2}, "one process"),
    ],
)
def test_unsafe_settings_are_refused(settings, fix):
    with pytest.raises(ConfigError, match=fix):
        App(Agent()).build("mcp", transport="streamable-http", **settings)


def test_check_names_what_works_differently():
    _, adapter, plan = App(Agent(tools=[to_till])).prepare("mcp")
    handoff, flag = adapter.check(plan, production=True)
    assert "handoff" in handoff.message
    assert "'pay' has IGNORE_ON_ENTER" in flag.message


async def test_the_private_name_is_still_there():
    def look(ctx: RunContext) -> bool:
        return isinstance(connection_of(ctx.native), Connection)

    async with Client(served(look)) as client:
        assert await texts(client, "look") == ["true"]


async def test_a_result_is_delivered_though_the_instructions_then_fail(mode, caplog):
    def instructions(ctx):
        return f"Receipt {ctx.userdata['receipt']}." if ctx.userdata else "Take the order."

    async with Client(App(Agent(instructions, tools=[add])).build("mcp"), mode=mode) as client:
        result = await client.call_tool("add", {"item": "tea"})
    assert ([each.text for each in result.content], result.is_error) == (['["tea"]'], False)
    assert "KeyError: 'receipt'" in caplog.text
