"""One run: a conversation file, played once against a real model."""

import copy
from collections.abc import Collection
from typing import Any

from toolspan.app import App
from toolspan.backends.backend import Backend
from toolspan.chat import Chat, Turn
from toolspan.cli.evaluation.judge import Judge
from toolspan.cli.evaluation.matching import ToolRules
from toolspan.cli.evaluation.records import RunRecord
from toolspan.cli.evaluation.timeline import Timeline
from toolspan.cli.fault_log import FaultLog
from toolspan.cli.observation import next_view, observed
from toolspan.cli.scenario import Exchange, Scenario
from toolspan.types.errors import ConfigError, DefinitionError, ModelError
from toolspan.types.model import Model


def model_under_test(app: App, backend: Backend, name: str | None) -> Model:
    """The app's model, or another at its endpoint. A fallback would answer under a false name."""
    model = copy.copy(app.prepare(backend, model=name, text_chat=True).plan.require_model())
    model.fallback = None
    return model


async def play_once(
    scenario: Scenario, app: App, backend: Backend, model: Model, ignored: Collection[str] = ()
) -> RunRecord:
    """Play until a turn does not pass, since the caller's next line would then make no sense."""
    plan = app.prepare(backend, model=model, text_chat=True).plan
    run = _Run(ToolRules(plan.tools, ignored))
    with run.log:
        await run.converse(scenario, app, backend, model)
    if run.access_error:  # Every other run would meet it too.
        raise ConfigError(str(run.access_error))
    return RunRecord(run.timeline.turns)


class _Run:
    def __init__(self, rules: ToolRules) -> None:
        self.timeline = Timeline()
        self.log = FaultLog(lambda text, error: self._logged.append((text, error)))
        self.access_error: ModelError | None = None
        self._logged: list[tuple[str, BaseException | None]] = []
        self._rules, self._judge = rules, Judge(rules)

    async def converse(self, scenario: Scenario, app: App, backend: Backend, model: Model) -> None:
        exchange = Exchange(0, None, [], {})
        if backend.capabilities.has("greeting"):
            exchange = Exchange(0, None, scenario.greeting, scenario.greeting_expect)
        observe, turns = self.timeline.observe, self.timeline.turns
        try:
            async with app.chat(
                backend, model=model, on_event=observe, count_tokens=True, **scenario.caller_details
            ) as chat:
                greeting = Turn(chat.greeting, chat.greeting_calls, [], [])
                self._end_turn(exchange, self._seen(chat, greeting))
                for exchange in scenario.turns:
                    if turns[-1].status != "passed":
                        break
                    await self._take_turn(chat, exchange)
            self._logged += [(each, None) for each in self.log.unchecked(chat.closing_calls)]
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
        self.log.note_checked(turn.calls)
        if view := next_view(chat):  # Some tools, such as an MCP server's, are not declared.
            self._rules.add(view.enabled)
        return observed(chat, turn)

    def _end_turn(
        self, exchange: Exchange, seen: dict[str, Any] | None, error: Exception | None = None
    ) -> None:
        turn = self.timeline.turns[-1]
        if error:
            self.timeline.end_turn()
        elif any(e.kind == "model" and e.is_error for e in turn.steps):
            # Core ignores a model's failure during a goodbye, but the turn's words are then lost.
            error = self.log.model_error
        self.log.model_error = None
        if fault := self._judge.first_fault(exchange, turn.steps, None if error else seen):
            turn.status, turn.reason = "failed", fault.reason
            if fault.step:
                fault.step.went_wrong = True
        elif isinstance(error, ModelError):
            self._stop(str(error), error)
        elif error:
            self._stop(f"{type(error).__name__}: {error}", error)
        else:
            self._note_logged_fault()

    def _note_logged_fault(self, place: str = "") -> None:
        if self._logged:
            text, error = self._logged[0]
            self._stop(place + text, error)

    def _stop(self, reason: str, error: BaseException | None) -> None:
        turn = self.timeline.turns[-1]
        turn.status, turn.reason = "failed", reason
        if isinstance(error, ModelError) and error.kind == "outage":
            turn.status = "outage"
        elif isinstance(error, ModelError) and error.kind == "access":
            self.access_error = error
