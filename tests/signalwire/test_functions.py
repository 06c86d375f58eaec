"""Which tools share a function, and that the model is shown what really validates."""

import json
from pathlib import Path
from typing import Literal

import pytest

from toolspan import Agent, App, DefinitionError, RunContext, Tool, Toolset, function_tool
from toolspan.testing import call as model_call

PROMPT = "toolspan_prompt"


def confirming(ran, who, **options):
    def confirm() -> str:
        ran.append(who)
        return who

    return function_tool(confirm, **options)


def two_desks(first, second):
    billing = Agent("Bill.", name="billing", tools=[second])
    onward = function_tool(lambda: billing, name="onward")
    return App(Agent("Book.", tools=[first, onward]), agents=[billing])


def ordering(dishes, description=None):
    schema = {"properties": {"dish": {"type": "string", "enum": dishes}}, "required": ["dish"]}
    return Tool.from_schema(
        lambda ctx, given: given["dish"], schema, name="order", description=description
    )


def batch(*names):
    calls = [{"id": name, "function": {"name": name, "arguments": "{}"}} for name in names]
    return {"role": "assistant", "tool_calls": calls}


async def test_namesakes_share_a_function_and_each_keeps_its_description(build, dial):
    def book(code: str) -> str:
        """Confirm the table.

        Args:
            code: The booking's.
        """
        return "booked"

    def bill(code: str) -> str:
        """Confirm the payment.

        Args:
            code: The card's.
        """
        return "billed"

    tools = [function_tool(each, name="confirm") for each in (book, bill)]
    call = await dial(build(two_desks(*tools)))
    assert list(call.functions) == ["confirm", "onward", "hangup_hook"]
    assert "booking" not in str(call.functions) and "table" not in str(call.functions)
    assert "Confirm the table." in call.data[PROMPT] and "The booking's." in call.data[PROMPT]
    assert await call.use("confirm", code="1") == "booked"
    await call.use("onward")
    assert "Confirm the payment." in call.data[PROMPT] and "table" not in call.data[PROMPT]
    assert await call.use("confirm", code="1") == "billed"


@pytest.mark.parametrize(
    "second",
    [
        function_tool(lambda: "billed", name="confirm", filler="Charging your card."),
        function_tool(lambda tip=0: "billed", name="confirm"),
    ],
    ids=["filler", "schema"],
)
async def test_namesakes_that_differ_keep_their_own_functions(build, dial, second):
    call = await dial(build(two_desks(confirming([], "booked"), second)))
    assert "fillers" not in call.functions["confirm"]
    assert "not available" in await call.use("confirm_2")
    await call.use("onward")
    assert "confirm_2:\nIt is the tool that is called confirm." in call.data[PROMPT]
    assert "not available" in await call.use("confirm")
    assert await call.use("confirm_2") == "billed"


async def test_tools_of_a_reserved_name_share_one_alias_that_the_prompt_explains(build, dial):
    tools = [confirming([], who, name="next_step") for who in ("booked", "billed")]
    call = await dial(build(two_desks(*tools)))
    assert "next_step_2:\nIt is the tool that is called next_step." in call.data[PROMPT]
    answers = [await call.use(name) for name in ("next_step_2", "onward", "next_step_2")]
    assert answers[::2] == ["booked", "billed"]


async def test_a_late_or_repeated_call_never_runs_the_next_agents_namesake(build, dial):
    ran = []
    call = await dial(build(two_desks(confirming(ran, "booked"), confirming(ran, "billed"))))
    answered = call.request("confirm")
    call.apply(await call.deliver(answered))
    late = call.request("confirm")
    await call.use("onward")
    assert (await call.redeliver(answered))["response"] == "booked"
    assert "did not run" in (await call.deliver(late))["response"]
    assert (await call.use("confirm"), ran) == ("billed", ["booked", "billed"])


async def test_the_rest_of_a_handoffs_batch_is_refused_even_with_the_new_state(build, dial):
    ran = []
    call = await dial(build(two_desks(confirming(ran, "booked"), confirming(ran, "billed"))))
    log = [batch("onward", "confirm")]
    for name in ("onward", "confirm"):
        await call.use(name, log)
        log = [*log, {"role": "tool", "tool_call_id": name}]
    assert ran == []
    assert await call.use("confirm", [*log, batch("confirm")]) == "billed"


class Account(Agent):
    def __init__(self, number: str = "A-7"):
        super().__init__(tools=[remember])
        self.number = number

    @function_tool
    def charge(self) -> str:
        return f"Charged {self.number}."

    @function_tool
    def switch(self) -> "Account":
        return Account("B-9")


def remember() -> str:
    return "Noted."


async def test_a_late_call_reaches_a_plain_tool_but_not_another_instances_method(build, dial):
    call = await dial(build(App(Account)))
    late = [call.request(name) for name in ("charge", "remember")]
    await call.use("switch")
    charged, noted = [(await call.deliver(each))["response"] for each in late]
    assert ("did not run" in charged, noted) == (True, "Noted.")
    assert await call.use("charge") == "Charged B-9."


async def test_a_call_that_the_first_release_began_keeps_its_function_names(
    build, dial, client, store
):
    def keep(ctx: RunContext, word: str) -> str: ...

    app = two_desks(keep, function_tool(lambda other: "", name="keep"))
    call = await dial(build(app))  # With two schemas, the SWML has that release's names.
    assert "keep_2" in call.functions

    def billed(word: str) -> str:
        return "billed"

    upgraded = build(two_desks(keep, function_tool(billed, name="keep")), store=store)
    assert "keep_2" not in (await dial(upgraded, "call-2")).functions
    call.http = client(upgraded)
    call.data["toolspan_state"] = Path(__file__).with_name("sealed_v1.txt").read_text().strip()
    reply = await call.deliver(call.request("onward"))
    toggles = {each["function"]: each["active"] for each in reply["action"][2]["toggle_functions"]}
    assert toggles == {"keep": False, "onward": False, "keep_2": True}
    call.apply(reply)
    assert "not available" in await call.use("keep", word="a")
    no_token = await call.http.post("/swaig", json=call.request("keep_2", word="a"))
    assert "token" in no_token.json()["response"]
    assert await call.use("keep_2", word="a") == "billed"


async def test_a_name_that_the_first_release_did_not_alias_still_works_in_its_calls(
    build, dial, store
):
    agent = build([function_tool(lambda: "Bye.", name="hangup")], store=store)
    call = await dial(agent)
    call.data["toolspan_state"] = Path(__file__).with_name("sealed_v1.txt").read_text().strip()
    token = agent._session_manager.create_tool_token("hangup", call.id)
    call.functions["hangup"] = {"web_hook_url": f"/swaig?__token={token}"}
    await agent.answers.store.delete(f"{agent.answers.prefix}call:{call.id}")
    assert await call.use("hangup") == "Bye."


class Menu(Agent):
    def __init__(self, place: str = "Sample", dishes: tuple[str, ...] = ("sample",)):
        super().__init__("Serve.", tools=[ordering(list(dishes), f"Order from {place}.")])


class TypedMenu(Agent):
    def __init__(self, dishes: tuple[str, ...] = ("sample",)):
        def order(dish: Literal[dishes]) -> str:
            """Order from Rosa."""
            return dishes[dishes.index(dish)]

        super().__init__("Serve.", tools=[order])


class Specials(Toolset):
    dishes = ("sample",)

    @property
    def tools(self):
        return [ordering(list(self.dishes), "Order from Rosa.")]


def to_menu() -> Menu:
    return Menu("Rosa", ("soup", "pie"))


def to_typed_menu() -> TypedMenu:
    return TypedMenu(("soup", "pie"))


def add_specials(ctx: RunContext) -> str:
    specials = Specials()
    specials.dishes = ("soup", "pie")
    ctx.agent.update_tools([specials])
    return "Added."


@pytest.mark.parametrize("begin", [to_menu, to_typed_menu, add_specials])
async def test_a_conversations_own_choices_and_description_are_in_the_prompt(build, dial, begin):
    spare = [Specials()] if begin is add_specials else []
    call = await dial(build(App(Agent(tools=[begin]), tools=spare)))
    declared = call.functions["order"]
    assert declared["parameters"]["properties"] == {"dish": {"type": "string"}}
    await call.use(begin.__name__)
    seen = declared["description"] + call.data[PROMPT]
    assert '["soup", "pie"]' in seen and "Order from Rosa." in seen
    assert "sample" not in seen.lower()
    assert await call.use("order", dish="pie") == "pie"
    assert "did not run" in await call.use("order", dish="sample")


async def test_a_definition_that_cannot_vary_is_declared_whole(build, dial):
    def size(value: Literal["small", "large"]) -> str:
        """Choose a size."""

    fixed = ordering(["soup"])

    class Desk(Agent):
        def __init__(self):
            def look(code: str) -> str:
                """Look it up.

                Args:
                    code: Six letters.
                """

            super().__init__("Serve.", tools=[function_tool(size, timeout=5), fixed, look])

    call = await dial(build(App(Desk)))
    for words in (
        "Choose a size.",
        '["small", "large"]',
        '["soup"]',
        "Look it up.",
        "Six letters.",
    ):
        assert words in json.dumps(call.functions)
    assert call.data[PROMPT] == "Serve."


async def test_choices_in_the_prompt_stay_text(build, dial):
    call = await dial(build(App(lambda: Menu("${a}", ("%{b}",)))))
    assert call.data[PROMPT].count("\u2060{") == 2


class Form(Agent):
    def __init__(self, field: str = "sample"):
        schema = {"properties": {field: {"type": "string"}}}
        super().__init__(tools=[Tool.from_schema(lambda *_: "Filled.", schema, name="fill")])


def to_form() -> Form:
    return Form("age")


async def test_a_tool_with_other_parameters_is_withheld_and_reported(build, dial, caplog):
    call = await dial(build([to_form]))
    reply = await call.deliver(call.request("to_form"))
    assert {"function": "fill", "active": False} in reply["action"][2]["toggle_functions"]
    call.apply(reply)
    assert "not available" in await call.use("fill", sample="x")
    assert "'fill' has other parameters" in caplog.text


async def test_other_parameters_fail_a_chat_until_they_are_declared(scripted_model):
    scripted_model.add(model_call("to_form"), "Hello.")
    async with App(Agent(tools=[to_form])).chat("signalwire", model=scripted_model.model) as chat:
        with pytest.raises(DefinitionError, match=r"'fill' has other parameters.*App\(tools="):
            await chat.send("A form, please.")

    scripted_model.add(model_call("to_form"), model_call("fill_2", age="9"), "Done.")
    app = App(Agent(tools=[to_form]), tools=Form("age").tools)
    async with app.chat("signalwire", model=scripted_model.model) as chat:
        assert (await chat.send("A form, please.")).calls[1].text == "Filled."


def test_check_names_a_tool_whose_choices_go_in_the_prompt():
    _, adapter, plan = App(Menu).prepare("signalwire")
    (finding,) = adapter.check(plan, production=False)
    assert "'order' is defined anew" in finding.message
