"""One run: a conversation file, played once against a real model."""

import copy
import logging
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from toolspan.app import App
from toolspan.backends.backend import Backend
from toolspan.calls.dispatch import Next
from toolspan.chat import Chat, Turn
from toolspan.cli.evaluation.judge import Fault, Judge
from toolspan.cli.evaluation.matching import ToolRules
from toolspan.cli.evaluation.records import RunRecord
from toolspan.cli.evaluation.timeline import Timeline
from toolspan.cli.playback import observed
from toolspan.cli.scenario import Exchange, Scenario
from toolspan.types.calls import Outcome, ToolCall
from toolspan.types.errors import ConfigError, DefinitionError, ModelError
from toolspan.types.model import Model

log = logging.getLogger("toolspan")

_EMPTY_REPLY = "its reply was empty"


def model_under_test(app: App, backend: Backend, name: str | None) -> Model:
    """The app's model, or another at its endpoint. A fallback would answer under a false name."""
    plan = app.prepare(backend, text_chat=True).plan
    if plan.model is None:
        plan = app.prepare(backend, model=name, text_chat=True).plan
    model = copy.copy(plan.require_model())
    model.name, model.fallback = name or model.name, None
    return model


async def play_once(
    scenario: Scenario, app: App, backend: Backend, model: Model, ignored: Collection[str] = ()
) -> RunRecord:
    """Play until a turn does not pass, since the caller's next line would then make no sense."""
    spec = app._app_spec
    app._app_spec = replace(spec, middleware=(*spec.middleware, _TokenCounting()))
    plan = app.prepare(backend, model=model, text_chat=True).plan
    run = _Run(ToolRules(plan.tools, ignored))
    log.addFilter(run.logged)
    try:
        await run.converse(scenario, app, backend, model)
    finally:
        log.removeFilter(run.logged)
    return RunRecord(run.timeline.turns)


class _TokenCounting:
    """The model is asked for its token usage only if some middleware observes timings."""

    async def __call__(self, ctx: Any, call: ToolCall, next: Next) -> Outcome:
        return await next(ctx, call)

    def on_timing(self, session: object, event: object) -> None:
        pass


class _LoggedFaults:
    """A conversation only logs a hook's failure."""

    def __init__(self) -> None:
        self.faults: list[tuple[str, BaseException | None]] = []

    def filter(self, record: logging.LogRecord) -> bool:
        if any(isinstance(each, ModelError) for each in record.args or ()):
            return False  # The turn raises it too, so the report has it.
        error = record.exc_info[1] if record.exc_info else None
        # A tool's own exception has an id, and shows in its result, which the file may expect.
        if record.levelno >= logging.ERROR and not hasattr(record, "error_id"):
            text = f"{record.getMessage()}: {error!r}" if error else record.getMessage()
            self.faults.append((text, error))
        return True


class _Run:
    def __init__(self, rules: ToolRules) -> None:
        self.timeline, self.logged = Timeline(), _LoggedFaults()
        self._rules, self._judge = rules, Judge(rules)

    async def converse(self, scenario: Scenario, app: App, backend: Backend, model: Model) -> None:
        greeting = scenario.greeting if backend.capabilities.has("greeting") else []
        exchange = Exchange(0, None, greeting, {})
        observe, turns = self.timeline.observe, self.timeline.turns
        try:
            async with app.chat(backend, model=model, on_event=observe, **scenario.claims) as chat:
                self._end_turn(exchange, self._seen(chat, Turn(chat.greeting, [], [], [])))
                for exchange in scenario.turns:
                    if turns[-1].status != "passed":
                        break
                    await self._take_turn(chat, exchange)
        except (ConfigError, DefinitionError):
            raise
        except Exception as error:  # While connecting, greeting or hanging up.
            if turns[-1].status == "passed":
                self._end_turn(exchange, None, error)
        if turns[-1].status == "passed":
            self._note_logged_fault("at the end of the conversation: ")

    async def _take_turn(self, chat: Chat, exchange: Exchange) -> None:
        self.timeline.begin_turn()
        try:
            turn = await (chat.wait() if exchange.caller is None else chat.send(exchange.caller))
        except Exception as error:
            self._end_turn(exchange, None, error)
        else:
            self._end_turn(exchange, self._seen(chat, turn))

    def _seen(self, chat: Chat, turn: Turn) -> dict[str, Any]:
        self.timeline.end_turn()
        if not chat.ended:  # Some tools, such as an MCP server's, are not declared.
            self._rules.add(chat._driver.conversation.view().enabled)
        return observed(chat, turn)

    def _end_turn(
        self, exchange: Exchange, seen: dict[str, Any] | None, error: Exception | None = None
    ) -> None:
        turn = self.timeline.turns[-1]
        if error:
            self.timeline.end_turn()
        # A conversation lets a failed goodbye pass, but the words that it expects are then lost.
        is_cut_short = any(e.kind == "model" and e.text == "ModelError" for e in turn.steps)
        fault = self._judge.first_fault(exchange, turn.steps, None if is_cut_short else seen)
        if error and not (fault or _is_outage(error)):
            fault = Fault(f"{type(error).__name__}: {error}")
        if fault:
            turn.status, turn.reason = "failed", fault.reason
            if fault.step:
                fault.step.went_wrong = True
        elif error or is_cut_short:
            turn.status, turn.reason = "outage", str(error or "The model's last reply failed.")
        else:
            self._note_logged_fault()

    def _note_logged_fault(self, place: str = "") -> None:
        if self.logged.faults:
            turn, (text, error) = self.timeline.turns[-1], self.logged.faults[0]
            turn.status, turn.reason = "outage" if _is_outage(error) else "failed", place + text


def _is_outage(error: BaseException | None) -> bool:
    """A model that answers with nothing, or with no valid summary, was reached and did badly."""
    is_own_doing = _EMPTY_REPLY in str(error) or "gave no valid summary" in str(error)
    return isinstance(error, ModelError) and not is_own_doing
