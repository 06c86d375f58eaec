"""Rules for tasks, which collect one value and give the conversation back."""

import asyncio
from functools import partial
from typing import Any

from pydantic import BaseModel

from toolspan import Agent, App, RunContext, Task, ToolError, ToolResult, function_tool
from toolspan.testing.conformance.rig import Rig, Rules, app_with, eventually, needs
from toolspan.testing.script import ScriptStep, call

ADA = {"name": "Ada", "email": "ada@example.com"}


class Contact(BaseModel):
    name: str
    email: str


class Noting(Agent):
    def on_enter(self) -> None:
        self.session.userdata.setdefault("log", []).append(f"enter {self.name}")

    def on_exit(self) -> None:
        self.session.userdata["log"].append(f"exit {self.name}")


class Operator(Noting):
    instructions = "Be the operator."


class GetCode(Noting, Task[int]):
    instructions = "Get the code."


class GetContact(Noting, Task[Contact]):
    instructions = "Get the contact."

    @function_tool
    def use_known(self) -> ToolResult:
        return self.complete(Contact(**ADA))

    @function_tool
    def by_code(self) -> GetCode:
        return GetCode(then=self.look_up)

    def look_up(self, code: int | None) -> ToolResult | str:
        return self.complete(Contact(**ADA)) if code == 7 else "No such code."

    @function_tool
    def to_operator(self) -> Operator:
        return Operator()


class Desk(Noting):
    instructions = "Be the desk."
    asked = 0

    @function_tool
    def schedule(self, slot: str) -> GetContact:
        self.asked += 1
        return GetContact(then=partial(self.book, slot=slot))

    async def book(self, ctx: RunContext, answer: Contact | None, slot: str) -> str:
        if slot == "taken":
            raise ToolError("That slot has gone.")
        if (gate := ctx.dependencies) is not None:
            gate.append("begun")
            await eventually(lambda: "open" in gate)
        ctx.userdata["log"].append(f"book {slot} for {answer and answer.name}")
        return f"Booked, on try {self.asked}." if answer else "Nothing is booked."


def submit(answer: Any = ADA) -> Any:
    return call("submit_get_contact", answer=answer)


def desk(log: list[str], **options: Any) -> App:
    return App(Desk, on_end=lambda ctx: log.extend(ctx.userdata["log"]), **options)


def ask_code(ctx: RunContext) -> GetCode:
    return GetCode(then=check_code)


def check_code(answer: int | None) -> GetCode | str:
    return "Accepted." if answer == 7 else GetCode(then=check_code)


class TaskRules(Rules):
    @needs("handoff")
    async def test_task(self, rig: Rig) -> None:
        """A task takes over, `then` gets its typed answer, and the asker resumes as it was."""
        log: list[str] = []
        steps: list[ScriptStep] = [
            call("schedule", slot="noon"),
            "Who is it?",
            submit(),
            "All set.",
        ]
        async with rig.chat(desk(log), *steps) as chat:
            assert (await chat.send("Book noon.")).text == "Who is it?"
            assert (chat.agent, "Get the contact." in rig.model.last.instructions) == (
                "get_contact",
                True,
            )
            assert {"submit_get_contact", "give_up", "use_known"} <= rig.model.last.tools.keys()
            assert "schedule" not in rig.model.last.tools
            assert ((await chat.send("Ada.")).text, chat.agent) == ("All set.", "desk")
            assert rig.model.last.results[-1] == "Booked, on try 1."
            assert ("Be the desk." in rig.model.last.instructions, [*rig.model.last.tools]) == (
                True,
                ["schedule"],
            )
        assert log == [
            "enter desk",
            "enter get_contact",
            "book noon for Ada",
            "exit get_contact",
            "exit desk",
        ]

    @needs("handoff")
    async def test_a_wrong_answer_keeps_the_task_open(self, rig: Rig) -> None:
        """An answer of the wrong type is refused, and giving up passes None to `then`."""
        steps: list[ScriptStep] = [
            call("schedule", slot="noon"),
            submit({"name": "Ada"}),
            call("give_up"),
            "Sorry.",
        ]
        async with rig.chat(desk([]), *steps) as chat:
            turn = await chat.send("Book noon.")
            assert ([each.is_error for each in turn.calls], chat.agent) == (
                [False, True, False],
                "desk",
            )
        assert rig.model.last.results[-1] == "Nothing is booked."

    @needs("handoff")
    async def test_task_without_then(self, rig: Rig) -> None:
        """With no `then`, the answer is the result."""

        def ask() -> GetContact:
            return GetContact()

        async with rig.chat(app_with(ask), call("ask"), call("use_known"), "Hello, Ada.") as chat:
            await chat.send("Hi.")
        assert rig.model.last.results[-1] == Contact(**ADA).model_dump_json()

    @needs("handoff")
    async def test_tasks_nest(self, rig: Rig) -> None:
        """An inner task's `then` may complete the outer task, whose own `then` then runs."""
        log: list[str] = []
        steps: list[ScriptStep] = [call("schedule", slot="noon"), call("by_code"), "Code?"]
        steps += [call("submit_get_code", answer=1), call("by_code"), "Again?"]
        steps += [call("submit_get_code", answer=7), "All set."]
        async with rig.chat(desk(log), *steps) as chat:
            for line, agent in [("Book.", "get_code"), ("One.", "get_code"), ("Seven.", "desk")]:
                await chat.send(line)
                assert chat.agent == agent
        assert (rig.model.last.results[-1], log.count("enter get_contact")) == (
            "Booked, on try 1.",
            1,
        )
        assert log[-4:] == ["book noon for Ada", "exit get_code", "exit get_contact", "exit desk"]

    @needs("handoff")
    async def test_then_may_begin_another_task(self, rig: Rig) -> None:
        """A module's function can be `then`, and a task that it returns replaces the last one."""
        steps: list[ScriptStep] = [
            call("ask_code"),
            "Code?",
            call("submit_get_code", answer=1),
            "Again?",
        ]
        steps += [call("submit_get_code", answer=7), "In."]
        async with rig.chat(app_with(ask_code), *steps) as chat:
            for line, agent in [("Hi.", "get_code"), ("One.", "get_code"), ("Seven.", "agent")]:
                await chat.send(line)
                assert chat.agent == agent
        assert rig.model.last.results[-1] == "Accepted."

    @needs("handoff")
    async def test_then_runs_once(self, rig: Rig) -> None:
        """Of several answers in one batch and after it, only one reaches `then`."""
        log: list[str] = []
        steps: list[ScriptStep] = [
            call("schedule", slot="noon"),
            [submit(), submit(), call("use_known")],
            submit(),
        ]
        async with rig.chat(desk(log), *steps, "All set.") as chat:
            await chat.send("Book noon.")
            assert chat.agent == "desk"
        assert log.count("book noon for Ada") == 1

    @needs("handoff")
    async def test_a_failing_then_ends_the_task(self, rig: Rig) -> None:
        """If `then` raises, the asking agent resumes and reads the error."""
        async with rig.chat(desk([]), call("schedule", slot="taken"), submit(), "Oh.") as chat:
            assert ((await chat.send("Book.")).calls[-1].is_error, chat.agent) == (True, "desk")
        assert rig.model.last.results[-1] == "That slot has gone."

    @needs("handoff")
    async def test_a_lambda_is_no_then(self, rig: Rig) -> None:
        """A `then` that cannot be stored is the same error on every backend, and no task begins."""

        def ask() -> GetCode:
            return GetCode(then=lambda answer: "Fine.")

        async with rig.chat(app_with(ask), call("ask"), "Sorry.") as chat:
            assert ((await chat.send("Hi.")).calls[0].is_error, chat.agent) == (True, "agent")
        assert "then= must be a method or a module-level function" in rig.model.last.results[-1]

    @needs("handoff")
    async def test_leaving_a_task(self, rig: Rig) -> None:
        """After a handoff out of a task, or a hang-up, every agent exits and no `then` runs."""
        for last, after in [([call("to_operator")], ["enter operator", "exit operator"]), ([], [])]:
            log: list[str] = []
            async with rig.chat(desk(log), call("schedule", slot="noon"), *last, "Hm.") as chat:
                await chat.send("Book noon.")
            assert log == [
                "enter desk",
                "enter get_contact",
                "exit get_contact",
                "exit desk",
                *after,
            ]

    @needs("handoff", "interruption")
    async def test_then_outlasts_an_interruption(self, rig: Rig) -> None:
        """An interruption neither cancels `then` nor keeps the conversation in the task."""
        log: list[str] = []
        gate: list[str] = []
        steps: list[ScriptStep] = [
            call("schedule", slot="noon"),
            "Who is it?",
            submit(),
            "All set.",
        ]
        async with rig.chat(desk(log, dependencies=gate), *steps) as chat:
            await chat.send("Book noon.")
            answering = asyncio.create_task(chat.send("Ada."))
            await eventually(lambda: gate)
            try:
                await chat.interrupt()
            finally:
                gate.append("open")
                await answering
            await chat.send("Hello?")
            assert (chat.agent, rig.model.last.results[-1]) == ("desk", "Booked, on try 1.")
        assert log.count("book noon for Ada") == 1

    @needs("handoff")
    async def test_on_start_may_return_a_task(self, rig: Rig) -> None:
        """The app's own agent enters only once a task that `on_start` returned is over."""
        log: list[str] = []
        steps: list[ScriptStep] = ["Code?", call("submit_get_code", answer=7), "Welcome."]
        async with rig.chat(desk(log, on_start=ask_code), *steps) as chat:
            await chat.send("Hi.")
            assert "Get the code." in rig.model.last.instructions
            assert ((await chat.send("Seven.")).text, chat.agent) == ("Welcome.", "desk")
        assert log == ["enter get_code", "exit get_code", "enter desk", "exit desk"]
