"""Code in LiveKit's style runs on every backend, with changed imports and an `App`."""

import asyncio

import pytest

from toolspan import Agent, App, RunContext, Tool, ToolError, ToolFlag, Toolset, function_tool
from toolspan.testing import call


@pytest.fixture
def talk(toolspan_backend, scripted_model):
    """Plays the steps in one turn, and gives the turn, the active agent and the userdata."""

    async def play(app, *steps):
        scripted_model.add(*steps)
        async with app.chat(toolspan_backend, model=scripted_model.model) as chat:
            turn = await chat.send("Hello.")
            state = chat.agent, chat.userdata
        assert not scripted_model.faults
        return turn, *state

    return play


@function_tool()
async def find_rider(context: RunContext, card: str) -> dict:
    """Find a rider by membership card.

    Args:
        card: The number on the card.
    """
    return {"card": card, "bikes": 2}


class Spares(Agent):
    def __init__(self):
        super().__init__(instructions="You sell spare parts.", tools=[find_rider])


class Workshop(Agent):
    def __init__(self):
        super().__init__(instructions="You run a bicycle workshop.", tools=[find_rider])

    async def _free_stands(self, day):
        return ["nine", "two"] if day == "Monday" else []

    @function_tool()
    async def free_stands(self, context: RunContext, day: str) -> str:
        """List the free repair stands.

        Use this only once the rider has named a day.

        Args:
            day: A weekday, in English.

        Gives the hours, or says why
        there are none.
        """
        if not (hours := await self._free_stands(day)):
            raise ToolError(f"{day} is full. Offer Monday.")
        return " or ".join(hours)

    @function_tool(name="reserve", description="Reserve a stand.")
    async def _reserve_stand(self, context: RunContext, hour: str) -> str:
        context.userdata["hour"] = hour
        await context.wait_for_playout()
        made = context.function_call
        return f"{made.name} saw the hour: {hour in str(made.arguments)}"

    @function_tool()
    async def jot(self, context: RunContext, remark: str) -> None:
        """Keep a remark."""
        context.userdata[remark] = bool(context.session.id)

    @function_tool()
    async def to_spares(self, context: RunContext) -> Agent:
        """Pass the rider to the parts counter."""
        return Spares()

    @function_tool()
    async def refer(self, context: RunContext, part: str) -> tuple:
        """Refer the rider, saying why."""
        return Spares(), f"They need a {part}."

    @function_tool()
    async def charge(self, context: RunContext, euros: float) -> str:
        """Charge the rider's card."""
        context.disallow_interruptions()
        self.session.generate_reply(instructions="Ask the rider to bear with you.")
        await asyncio.sleep(0.01)
        await context.wait_for_playout()
        return f"Charged {euros:.2f}."

    @function_tool()
    async def search_shelves(self, context: RunContext, part: str) -> str | None:
        """Look for a part."""
        search = asyncio.ensure_future(asyncio.sleep(0.01, [part] * 3))
        await context.speech_handle.wait_if_not_interrupted([search])
        if context.speech_handle.interrupted:
            search.cancel()
            return None
        return f"{len(search.result())} in stock."


WORKSHOP = App(Workshop, agents=[Spares])
needs_handoff = pytest.mark.toolspan_needs("handoff")


@needs_handoff
async def test_methods_shared_tools_and_errors(talk, scripted_model):
    steps = [
        call("find_rider", card="7"),
        call("free_stands", day="Sunday"),
        call("free_stands", day="Monday"),
        call("reserve", hour="nine"),
        call("search_shelves", part="chain"),
    ]
    turn, _, userdata = await talk(WORKSHOP, *steps, "Done.")
    assert [each.text for each in turn.calls] == [
        '{"card":"7","bikes":2}',
        "Sunday is full. Offer Monday.",
        "nine or two",
        "reserve saw the hour: True",
        "3 in stock.",
    ]
    assert userdata == {"hour": "nine"}
    shown = scripted_model.last.tools
    assert shown["reserve"]["description"] == "Reserve a stand."
    for line in ("only once the rider", "there are none."):
        assert line in shown["free_stands"]["description"]
    assert list(shown["free_stands"]["parameters"]["properties"]) == ["day"]


@needs_handoff
async def test_none_is_silent(talk):
    turn, _, userdata = await talk(WORKSHOP, call("jot", remark="rusty"))
    assert (turn.text, userdata) == ("", {"rusty": True})


@needs_handoff
async def test_returning_an_agent(talk):
    turn, agent, _ = await talk(WORKSHOP, call("to_spares"), call("find_rider", card="7"), "Parts.")
    assert (turn.text, agent, turn.calls[1].is_error) == ("Parts.", "spares", False)


@needs_handoff
async def test_returning_an_agent_and_a_message(talk):
    turn, agent, _ = await talk(WORKSHOP, call("refer", part="bell"), "One moment.", "Parts.")
    assert (turn.text, agent) == ("One moment. Parts.", "spares")
    assert turn.calls[0].text == "They need a bell."


@pytest.mark.toolspan_needs("handoff", "generate_reply")
async def test_a_hold_message_in_a_protected_tool(talk):
    turn, *_ = await talk(WORKSHOP, call("charge", euros=9), "Bear with me.", "All paid.")
    assert (turn.text, turn.calls[0].text) == ("Bear with me. All paid.", "Charged 9.00.")


class Signup(Agent):
    def __init__(self):
        super().__init__(instructions="Sign the rider up.", tools=[find_rider])

    @function_tool()
    async def take_name(self, context: RunContext, name: str) -> str:
        """Note the rider's name."""
        context.userdata["name"] = name
        await self.update_tools(self.tools + [self._enrol_tool()])  # noqa: RUF005
        return "Noted."

    @function_tool()
    async def forget_cards(self, context: RunContext) -> str:
        """Stop looking riders up."""
        await self.update_tools([each for each in self.tools if each is not find_rider])
        return "Forgotten."

    def _enrol_tool(self):
        @function_tool(name="enrol", description="Enrol the rider.")
        async def finish(context: RunContext) -> str:
            return f"Enrolled {context.userdata['name']}."

        return finish


@pytest.mark.toolspan_needs("turns", "live_state")
async def test_adding_a_tool_made_at_run_time(talk):
    turn, *_ = await talk(App(Signup), call("take_name", name="Ada"), call("enrol"), "Done.")
    assert turn.calls[1].text == "Enrolled Ada."


async def test_removing_a_tool(talk, scripted_model):
    await talk(App(Signup), call("forget_cards"), "Done.")
    assert set(scripted_model.last.tools) == {"take_name", "forget_cards"}


class Rentals(Toolset):
    def __init__(self):
        super().__init__(id="rentals")
        self._list = function_tool(self._list_bikes, name="bikes", description="List the bikes.")
        self._rent = function_tool(self._rent_bike, name="rent", description="Rent a bike.")

    async def _list_bikes(self, context: RunContext, size: str) -> str:
        return f"One {size} tandem."

    async def _rent_bike(self, context: RunContext, bike: str) -> str:
        return f"Rented the {bike}."

    @property
    def tools(self) -> list[Tool]:
        return [self._list, self._rent]


class Hire(Agent):
    def __init__(self):
        super().__init__(instructions="Rent out bikes.", tools=[Rentals()])


async def test_a_toolset_that_wraps_its_own_methods(talk):
    turn, *_ = await talk(
        App(Hire), call("bikes", size="big"), call("rent", bike="tandem"), "Done."
    )
    assert [each.text for each in turn.calls] == ["One big tandem.", "Rented the tandem."]


class Pickup(Agent):
    def __init__(self):
        super().__init__(instructions="Arrange a pickup.")

    async def on_enter(self) -> None:
        self.session.generate_reply(instructions="Ask where the bike is.")

    @function_tool(flags=ToolFlag.IGNORE_ON_ENTER)
    async def set_place(self, context: RunContext, place: str) -> str:
        """Note where the bike is."""
        return f"At {place}."


@pytest.mark.toolspan_needs("greeting")
async def test_a_tool_that_is_kept_out_of_the_greeting(talk, scripted_model):
    guess, answer = call("set_place", place="a guess"), call("set_place", place="the park")
    turn, *_ = await talk(App(Pickup), guess, "Where is it?", answer, "On my way.")
    assert "Ask where the bike is." in scripted_model.requests[0].instructions
    assert "At a guess." not in scripted_model.last.results
    assert turn.calls[0].text == "At the park."
