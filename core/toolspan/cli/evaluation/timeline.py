"""Writes down a turn's events as steps."""

import time

from toolspan.chat import Call
from toolspan.cli.evaluation.records import Step, TurnRecord
from toolspan.cli.observation import as_data, has_failed, is_broken, result_of
from toolspan.types import events
from toolspan.types.calls import FunctionCall


class Timeline:
    """Pass `observe` to a chat, and call `begin_turn` before each line of the caller."""

    def __init__(self) -> None:
        self.turns: list[TurnRecord] = []
        self._running: dict[int, Step] = {}
        self.begin_turn()

    def begin_turn(self) -> None:
        self.turns.append(TurnRecord())
        self._began = time.perf_counter()
        self._speech: Step | None = None

    def end_turn(self) -> None:
        turn = self.turns[-1]
        turn.seconds = time.perf_counter() - self._began
        turn.steps.sort(key=lambda step: step.start)  # A request is only known once it is over.

    def observe(self, event: events.Event) -> None:
        now, turn = time.perf_counter() - self._began, self.turns[-1]
        match event:
            case events.ModelAnswered(model, seconds, _, usage, error):
                start = max(0.0, now - seconds)
                self._add(Step("model", start, now, model or "", error or "", is_error=bool(error)))
                if usage:
                    turn.input_tokens = (turn.input_tokens or 0) + (usage.get("prompt_tokens") or 0)
                    written = usage.get("completion_tokens") or 0
                    turn.output_tokens = (turn.output_tokens or 0) + written
            case events.Spoke(text, final) if text or self._speech:
                speech = self._speech or self._add(Step("speech", now, now))
                speech.text, speech.end = speech.text + text, now
                self._speech = None if final else speech
            case events.CallStarted(call):
                self._running[id(call)] = self._add_call(call, now)
            case events.CallFinished(call) | events.ResultArrived(call):
                # Neither a late result nor a call that the platform refused was seen to start.
                started, finished = self._running.pop(id(call), None), Call.from_event(event)
                step = started or self._add_call(call, now)
                step.refused_by_platform = not (started or finished.is_late)
                step.kind = "late_call" if finished.is_late else "call"
                step.end, step.text = now, result_of(finished)
                step.is_error, step.is_broken = has_failed(finished), is_broken(finished)
            case events.Paused(call):
                arguments = as_data(call.arguments)
                self._add(Step("waiting_call", now, now, call.name, arguments=arguments))
            case events.HandedOff(_, target):
                self._add(Step("handoff", now, now, target))

    def _add_call(self, call: FunctionCall, now: float) -> Step:
        return self._add(Step("call", now, now, call.name, arguments=call.parsed_arguments()))

    def _add(self, step: Step) -> Step:
        self.turns[-1].steps.append(step)
        return step
