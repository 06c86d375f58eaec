"""`toolspan chat`."""

import asyncio
import contextlib
import sys
import threading
from concurrent.futures import Future
from functools import cache
from pathlib import Path
from typing import Any

from prompt_toolkit import PromptSession
from prompt_toolkit.patch_stdout import patch_stdout

from toolspan.app import App
from toolspan.chat import Call, Chat
from toolspan.cli.observation import as_data, has_failed
from toolspan.cli.project import Project
from toolspan.cli.recorder import Recorder
from toolspan.cli.terminal import (
    call_text,
    compact,
    complain,
    console,
    event_text,
    line,
    plain,
    result_text,
)
from toolspan.types import events
from toolspan.types.calls import ToolCall
from toolspan.types.errors import ConfigError, ModelError, StateError


def run(
    path: Path | None, backend: str | None, model: str | None, caller: str | None, save: Path | None
) -> bool:
    save = save.absolute() if save else None
    if save and save.exists():
        raise ConfigError(f"{save} exists already. Choose another name for --save.")
    app = Project(path).load_app()
    if save:
        try:  # Now, so that a bad path does not cost the conversation.
            save.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(f"{save} cannot be written: {error.strerror}.") from None
    screen = _Screen(Recorder(caller))
    try:
        with contextlib.suppress(KeyboardInterrupt):
            asyncio.run(screen.converse(app, backend, model, caller))
    finally:
        if save and screen.recorder.save(save):
            line(plain(f"Saved {save}", "dim"))
    return not screen.failed


class _Screen:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.failed = False
        self._speaking = False

    async def converse(
        self, app: App, backend: str | None, model: str | None, caller: str | None
    ) -> None:
        chosen, _, plan = app.prepare(backend, model=model, text_chat=True)
        self.recorder.declared = {tool.name for tool in plan.tools}
        name = f"{plan.model.name} on " if plan.model else ""
        line(plain(f"Talking to {name}{chosen.name}. /exit or Ctrl-D hangs up.", "dim"))
        if can_wait := plan.app_spec.idle or any(tool.background for tool in plan.tools):
            line(plain("An empty line is a silence.", "dim"))
        async with app.chat(chosen, model=model, caller=caller, on_event=self._show) as chat:
            self.recorder.close_greeting()
            while not chat.ended and (said := await _read("you")) not in (None, "/exit"):
                if (said or can_wait) and not chat.ended:
                    await self._take_turn(chat, said or "")

    async def _take_turn(self, chat: Chat, said: str) -> None:
        before = as_data(chat.userdata)
        try:
            self.recorder.close_silence()
            turn = await (chat.send(said) if said else chat.wait())
            while turn.pending:
                turn = await chat.resume({call.id: await _answer(call) for call in turn.pending})
        except asyncio.CancelledError:
            line(plain("\nHanging up once running tools have finished.", "dim"))
            raise
        except (ModelError, StateError) as error:
            self.failed = True
            complain(error)
        if (after := as_data(chat.userdata)) != before:
            if isinstance(after, dict) and isinstance(before, dict):
                after = {
                    key: after.get(key)
                    for key in before | after
                    if after.get(key) != before.get(key)
                }
            line(plain(f"  state {compact(after)}", "blue"))
        spent = (
            f"{name} {each * 1000:.0f} ms" for name, each in chat.last_turn_time._asdict().items()
        )
        line(plain(f"  {', '.join(spent)}", "dim"))
        if said:
            self.recorder.close_turn(said, chat.agent, as_data(chat.userdata))
        else:
            self.recorder.close_silence(was_asked=True)

    def _show(self, event: events.Event) -> None:
        self.recorder.observe(event)
        match event:
            case events.Spoke(text, final) if text or self._speaking:
                label = plain("" if self._speaking else "agent> ", "bold magenta")
                console.print(label + plain(text), end="\n" if final else "", soft_wrap=True)
                self._speaking = not final
            case events.CallFinished() | events.ResultArrived():
                call = Call.from_event(event)
                made = call_text(call.name, call.arguments)
                line(plain("  ") + made + result_text(call.text, has_failed(call)))
            case events.PageEvent(name, data):
                line(plain("  page ", "blue") + event_text(name, data))
            case events.HandedOff(source, target):
                line(plain(f"  handoff {source} → {target}", "magenta"))
            case events.Ended(number):
                line(plain(f"Transferred to {number}." if number else "The agent hung up.", "dim"))


async def _answer(call: ToolCall) -> Any:
    line(plain("  waiting:", "yellow"), call_text(call.name, as_data(call.arguments)))
    if call.needs == "confirmation":
        return (await _read("approve? y/n") or "").lower() in ("y", "yes")
    if call.needs == "user_input":
        return {name: await _read(name) for name in call.fields}
    return await _read("its result")


async def _read(prompt: str) -> str | None:
    """One typed line, or None at the end."""
    if sys.stdin.isatty() and sys.stdout.isatty():
        with patch_stdout(raw=True), contextlib.suppress(EOFError):  # The agent may speak unasked.
            return (await _line_editor().prompt_async([("bold", f"{prompt}> ")])).strip()
        return None
    console.print(plain(f"{prompt}> ", "bold"), end="")
    text = await _read_piped()
    line(text or "")
    return text


@cache
def _line_editor() -> PromptSession[str]:
    return PromptSession()


async def _read_piped() -> str | None:
    """A daemon thread reads, so that Ctrl-C need not wait."""
    typed: Future[str | None] = Future()
    typed.set_running_or_notify_cancel()

    def read() -> None:
        try:
            typed.set_result(input().strip())
        except EOFError:
            typed.set_result(None)
        except UnicodeError:
            typed.set_exception(ConfigError("The input is not text in this terminal's encoding."))

    threading.Thread(target=read, daemon=True).start()
    return await asyncio.wrap_future(typed)
