"""What the conformance rules leave out: definitions, storing, and a crash."""

import threading
from functools import partial
from typing import Annotated, Generic, Literal, TypeVar

import pytest

from toolspan import (
    Agent,
    App,
    DefinitionError,
    RunContext,
    Task,
    ToolError,
    ToolResult,
    function_tool,
)
from toolspan.adapter import Caller, FunctionCall, Host, StoreError
from toolspan.adapter.actions import Save
from toolspan.backends import Backend, Capabilities
from toolspan.testing import RecordingContext, call

T = TypeVar("T")


class GetCode(Task[int]):
    pass


class GetName(Task["Name"]):
    def __init__(self, then=None, hint=""):
        super().__init__(f"Ask for the name. {hint}")


Name = str


def charge(ctx: RunContext, answer, amount=0, **others):
    ctx.dependencies.append((answer, amount, ctx.idempotency_key))
    return "Charged."


def then_name(answer) -> GetName:
    return GetName()


@function_tool(requires_confirmation=True)
def refund(answer: int) -> str:
    return "Refunded."


def asking(then):
    def ask() -> GetCode:
        return GetCode(then=then)

    return ask


def test_the_answers_type_is_found_through_generic_classes_and_quotes():
    class Several(Task[list[T]], Generic[T]):
        pass

    class GetAges(Several[int]):
        name = "ages"

    tools = {tool.name: tool for task in (GetAges(), GetName()) for tool in task.tools}
    assert tools["submit_ages"].parameters["properties"]["answer"]["items"] == {"type": "integer"}
    assert tools["submit_get_name"].parameters["properties"]["answer"] == {"type": "string"}


def test_a_task_needs_a_type_and_an_agent_to_go_back_to():
    class Vague(Task):
        pass

    with pytest.raises(DefinitionError, match=r"class Vague\(Task\[str\]\)"):
        App(Agent(), agents=[Vague]).prepare()
    with pytest.raises(DefinitionError, match="return it from on_start"):
        App(GetCode).prepare()


def test_the_annotation_of_then_declares_the_next_task():
    def ask() -> GetCode:
        return GetCode(then=then_name)

    assert [*App(Agent(tools=[ask])).prepare().plan.agents] == ["agent", "get_code", "get_name"]


@pytest.mark.parametrize(
    ("then", "message"),
    [
        (partial(charge, lock=[threading.Lock()]), "A lock is none of these"),
        ("charge", "A str is none of these"),
        (refund, "no approval is asked for"),
        (asking, None),
        (partial(asking, 1), "give asking a parameter named `answer`"),
        (divmod, "divmod also needs x, y"),
    ],
)
async def test_what_then_may_be(scripted_model, then, message):
    def ask() -> GetCode:
        return GetCode(
            then=partial(then.func, *then.args, lock=threading.Lock()) if is_locked else then
        )

    is_locked = "lock" in getattr(then, "keywords", ())
    scripted_model.add(call("ask"), "Done.")
    app = App(Agent(tools=[ask]), model=scripted_model.model, resolver=lambda ctx, call: True)
    async with app.chat("local") as chat:
        (made,) = (await chat.send("Go.")).calls
    assert (message or "has begun") in made.text


async def test_a_task_keeps_its_then_and_its_way_out(scripted_model):
    class Forgetful(Task[int]):
        def __init__(self, then):
            super().__init__(tools=lambda ctx: [])

    class Changing(Task[int]):
        def on_enter(self):
            self.update_tools([])

    for cls in (Forgetful, Changing):

        def ask(cls=cls):
            return cls(then=partial(charge, amount=5))

        charges = []
        scripted_model.add(call("ask"), call(f"submit_{cls.name}", answer="7"), "Done.")
        tool = function_tool(partial(ask, cls), name="ask")
        app = App(Agent(tools=[tool]), agents=[cls], dependencies=charges)
        async with app.chat("local", model=scripted_model.model) as chat:
            await chat.send("Go.")
        assert [each[:2] for each in charges] == [(7, 5)]


async def test_tasks_nest_only_so_deep(scripted_model):
    class Deeper(Task[int]):
        @function_tool
        def deeper(self) -> "Deeper":
            return Deeper()

    scripted_model.add(*[call("deeper")] * 20, "Done.")
    app = App(Agent(), agents=[Deeper], on_start=lambda ctx: Deeper(), max_tool_steps=30)
    async with app.chat("local", model=scripted_model.model) as chat:
        calls = (await chat.send("Go.")).calls
    assert [each.is_error for each in calls] == [False] * 19 + [True]
    assert "limit of 20" in calls[-1].text


async def test_a_recording_context_answers_a_task():
    ctx = RecordingContext(dependencies=[])
    asked = await function_tool(asking(partial(charge, amount=5))).invoke({}, ctx)
    assert (await ctx.answer(asked.handoff, 7)).text == "Charged."
    assert ctx.dependencies[0][:2] == (7, 5)


class Storing(Host):
    """It keeps only what `Save` stores, as a process does that is killed during a tool."""

    capabilities = Capabilities(handoff="native")
    is_down = False

    def __init__(self, app):
        stored = Backend("stored", "toolspan_local.adapter:LocalAdapter", self.capabilities)
        self.plan, self.state = app.prepare(stored).plan, None

    async def call(self, name, arguments="{}"):
        self.conversation = await self.plan.open(Caller("c"), self, self.state)
        outcome = await self.conversation.call(FunctionCall("1", name, arguments))
        await self.conversation.settle()
        return outcome.text

    def perform(self, action):
        if isinstance(action, Save):
            if self.is_down:
                raise StoreError("It is down.")
            self.state = self.conversation.dump()


async def test_then_does_not_run_again_after_a_crash_nor_while_the_store_is_down():
    def ask() -> GetCode:
        from shlex import quote  # No module of the app has a name for this.

        return GetCode(then=partial(charge, amount=5, helper=quote))

    charges = []
    host = Storing(App(Agent(tools=[ask]), dependencies=charges))
    await host.call("ask")
    host.state, host.is_down = host.conversation.dump(), True
    assert "not taken" in await host.call("submit_get_code", '{"answer": 7}')
    host.state, host.is_down = host.conversation.dump(), False
    assert await host.call("submit_get_code", '{"answer": 7}') == "Charged."
    assert "not available" in await host.call("submit_get_code", '{"answer": 7}')
    assert ([each[:2] for each in charges], host.conversation.agent) == ([(7, 5)], "agent")


def test_a_name_in_quotes_is_found_at_any_depth():
    class GetNames(Task[Annotated[list["Name"] | Literal["Name"], "Name"]]):
        pass

    (submit,) = (tool for tool in GetNames().tools if tool.name == "submit_get_names")
    names, literal = submit.parameters["properties"]["answer"]["anyOf"]
    assert (names["items"], literal["const"]) == ({"type": "string"}, "Name")


def with_defaults(answer, agent=None, lock: "NotImported" = 5):  # noqa: F821
    return [answer, agent, lock]


async def test_no_model_fills_the_other_parameters_of_then():
    outcome = await RecordingContext().answer(GetCode(then=with_defaults), 7)
    assert outcome.text == "[7,null,5]"


async def test_a_task_whose_then_has_run_does_not_begin_again_without_it():
    class Desk(Agent):
        def __init__(self):
            super().__init__()
            self.kept = GetCode(then=charge)

        @function_tool
        def ask(self) -> GetCode:
            return self.kept

    host = Storing(App(Desk, dependencies=[]))
    for name, arguments in [("ask", "{}"), ("submit_get_code", '{"answer": 7}')]:
        await host.call(name, arguments)
        host.state = host.conversation.dump()
    assert "Return a new task" in await host.call("ask")


@pytest.mark.parametrize(
    ("wrap", "text"),
    [
        (lambda done: (done, "Checked."), "Checked.\n7"),
        (lambda done: ToolResult("Checked.", handoff=done), "Checked.\n7"),
        (ToolResult, "7"),
        (lambda done: "No return.", "No return."),
    ],
)
async def test_complete_stands_where_an_agent_may_or_is_logged(scripted_model, caplog, wrap, text):
    class Check(Task[int]):
        @function_tool
        def check(self):
            return wrap(self.complete(7))

    scripted_model.add(call("check"), "Done.")
    app = App(Agent(), agents=[Check], on_start=lambda ctx: Check())
    async with app.chat("local", model=scripted_model.model) as chat:
        (made,) = (await chat.send("Go.")).calls
        is_dropped = text == "No return."
        assert (made.text, chat.agent) == (text, "check" if is_dropped else "agent")
    assert ("self.complete(...) was not used" in caplog.text) == is_dropped


async def test_a_task_takes_a_history_limit(scripted_model):
    def ask() -> GetCode:
        return GetCode(history_limit=0)

    scripted_model.add(call("ask"), "Your code?")
    async with App(Agent(tools=[ask])).chat("local", model=scripted_model.model) as chat:
        await chat.send("A secret.")
    assert scripted_model.last.texts("user", "tool") == []


def decline(ctx: RunContext, answer):
    ctx.dependencies.append(answer)
    raise ToolError("The card was declined.")


async def test_middleware_that_tries_again_gets_the_first_result_of_then(scripted_model):
    async def retry(ctx, call, next):
        outcome = await next(ctx, call)
        return await next(ctx, call) if outcome.is_error else outcome

    tries = []
    scripted_model.add(call("ask"), call("submit_get_code", answer=7), "Sorry.")
    app = App(Agent(tools=[asking(decline)]), dependencies=tries, middleware=[retry])
    async with app.chat("local", model=scripted_model.model) as chat:
        turn = await chat.send("Go.")
    assert (turn.calls[1].text, tries) == ("The card was declined.", [7])


async def test_callers_do_not_share_a_then(scripted_model):
    shared = GetCode(then=partial(charge, answers=[]))

    def ask() -> GetCode:
        return shared

    scripted_model.add(call("ask"), "Sorry.")
    async with App(Agent(tools=[ask])).chat("local", model=scripted_model.model) as chat:
        assert "shared between callers" in (await chat.send("Go.")).calls[0].text


class Private(Agent):
    @function_tool
    def ask(self) -> GetCode:
        return GetCode(then=self.__done)

    def __done(self, answer):
        return f"Got {answer}."


async def test_a_private_method_can_be_then():
    host = Storing(App(Private))
    await host.call("ask")
    host.state = host.conversation.dump()
    assert await host.call("submit_get_code", '{"answer": 7}') == "Got 7."


def echo(answer):
    return answer


@pytest.mark.parametrize("then", [None, echo])
async def test_a_tool_whose_task_has_ended_is_known_to_have_run(scripted_model, then):
    class Pay(Task[str]):
        @function_tool
        async def pay(self, amount: int) -> ToolResult:
            return self.complete(f"Receipt {amount}")

    def begin() -> Pay:
        return Pay(then=then)

    scripted_model.add(call("begin"), [call("pay", amount=1), call("pay", amount=2)], "Done.")
    async with App(Agent(tools=[begin])).chat("local", model=scripted_model.model) as chat:
        _, first, second = (await chat.send("Go.")).calls
    assert (first.text, second.is_error) == ("Receipt 1", False)
    assert second.text.startswith("The tool ran, so do not repeat it.")
    assert ("Receipt 2" in second.text) == (then is None)
