"""Turn a live chat's events into a conversation file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from toolspan.chat import Call
from toolspan.cli.observation import has_failed, result_of
from toolspan.types import events


class _Dumper(yaml.SafeDumper):
    """Quotes all text that starts like a number, as the reader takes `1e3` for one."""

    def represent_str(self, text: str) -> yaml.ScalarNode:
        style = '"' if text[:1] in "-0123456789" else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_str)


class Recorder:
    """Works out the model's steps from what was heard and called."""

    def __init__(self, caller: str | None) -> None:
        self._file: dict[str, Any] = {"from": caller} if caller else {}
        self._events: list[events.Event] = []
        self._has_background = False
        self.declared: set[str] = set()
        """The app's tools. A call to any other is marked, or it would be taken for a typo."""

    def observe(self, event: events.Event) -> None:
        self._events.append(event)

    def close_greeting(self) -> None:
        errors = self._expected_calls().get("errors")
        if steps := list(self._take_steps()):
            self._file["greeting"] = steps
        if errors:
            self._file["greeting_errors"] = errors

    def close_turn(self, said: str, agent: str, userdata: Any = None) -> None:
        is_unanswered = self._awaits_an_answer()
        expect = {"agent": agent, **self._expected_calls()}
        if isinstance(userdata, dict) and userdata and not self._has_background:
            expect["userdata"] = userdata
        steps = list(self._take_steps())
        if is_unanswered:
            steps.append("")
        turn = {"caller": said, "model": steps, "expect": expect}
        self._file.setdefault("turns", []).append(turn)

    def close_silence(self, *, was_asked: bool = False) -> None:
        """The agent may have spoken up since the last turn."""
        expect = self._expected_calls()
        if (steps := list(self._take_steps())) or was_asked or expect:
            turn = {"wait": True, "model": steps} | ({"expect": expect} if expect else {})
            self._file.setdefault("turns", []).append(turn)

    def _expected_calls(self) -> dict[str, Any]:
        """`results` and `errors`, in the model's order, whichever call finished first."""
        by_id: dict[int, Call | None] = {}
        for event in self._events:
            if isinstance(event, events.CallStarted):
                by_id[id(event.call)] = None
            elif isinstance(event, events.CallFinished | events.ResultArrived):
                by_id[id(event.call)] = Call.from_event(event)
        calls = sorted(filter(None, by_id.values()), key=lambda each: each.is_late)
        # Once a background tool has started, userdata depends on the clock.
        self._has_background |= any(each.in_background for each in calls)
        expect = {
            "results": [result_of(each) for each in calls if not each.is_late],
            "errors": [each.name for each in calls if has_failed(each)],
        }
        return {key: value for key, value in expect.items() if value}

    def _awaits_an_answer(self) -> bool:
        """Whether the model's last reply was empty or failed, so that it left no event."""
        dictated = {each.text for each in self._events if isinstance(each, events.Dictated)}
        replies: list[bool] = []
        for event in reversed(self._events):
            if isinstance(event, events.Spoke) and event.text and event.text not in dictated:
                return any(replies)
            if isinstance(event, events.CallFinished):
                replies.append(event.outcome.reply)
            if isinstance(event, events.CallStarted) and replies:
                break
        return any(replies) or not replies

    def save(self, path: Path) -> bool:
        """Write the file, if anything was said."""
        if "turns" in self._file:
            text = yaml.dump(self._file, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
            path.touch(mode=0o600)  # It holds what the caller said.
            path.write_text(text, encoding="utf-8")
        return "turns" in self._file

    def _take_steps(self) -> Iterator[Any]:
        happened, self._events = self._events, []
        dictated = [each.text.strip() for each in happened if isinstance(each, events.Dictated)]
        steps: list[dict[str, Any]] = [{}]
        heard = ""
        for event in happened:
            match event:
                case events.Spoke(text, final):
                    heard += text
                    if final:
                        if (text := heard.strip()) in dictated:
                            dictated.remove(text)
                        elif text:
                            steps.append({"say": text})
                        heard = ""
                case events.CallStarted(call):
                    made: dict[str, Any] = {"call": call.name, "with": call.parsed_arguments()}
                    made |= {} if call.name in self.declared else {"undeclared": True}
                    steps[-1].setdefault("calls", []).append(made)
                case events.CallFinished() | events.HandedOff():
                    steps.append({})
        for step in filter(None, steps):
            if len(step.get("calls", ())) == 1:
                step |= step.pop("calls")[0]
            yield step["say"] if list(step) == ["say"] else step
