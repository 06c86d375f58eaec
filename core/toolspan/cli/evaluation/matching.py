"""Pairs the tool calls that a real model made with those that a file scripts."""

import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from toolspan.calls.dispatch import unavailable
from toolspan.cli.evaluation.records import Step
from toolspan.cli.expectations import contains
from toolspan.cli.observation import as_data
from toolspan.cli.terminal import compact
from toolspan.testing import script
from toolspan.tools.tool import Tool
from toolspan.types.calls import FunctionCall

_REFUSAL = re.compile(
    r"The tool did not run, because of its arguments|The tool .* is not available now"
)
_NO_CHOICE = "must be one of"


def was_refused(made: Step) -> bool:
    """Whether toolspan or the platform turned the call down, so that nothing ran."""
    return made.is_error and (made.refused_by_platform or bool(_REFUSAL.match(made.text)))


class ToolRules:
    """What the app's tools say about a call. Two agents may each have a tool of one name."""

    def __init__(self, tools: Iterable[Tool], ignored: Collection[str]) -> None:
        """Each of `ignored` is `tool.argument`."""
        self._tools: dict[str, list[Tool]] = {}
        self._ignored = ignored
        self.add(tools)

    def add(self, tools: Iterable[Tool]) -> None:
        for tool in tools:
            if tool.origin not in self._tools.setdefault(tool.name, []):
                self._tools[tool.name].append(tool.origin)

    def only_reads(self, name: str) -> bool:
        tools = self._tools.get(name, [])
        return bool(tools) and all(each.read_only and not each.signature.targets for each in tools)

    def is_expected_refusal(self, call: "WantedCall", errors: Collection[str]) -> bool:
        """Whether the file expects this call to be refused, so that no model need make it."""
        refusal = self._refusal(call.name, call.arguments)
        if call.result is None:
            return refusal is not None and call.name in errors
        if refusal is None:  # What `Choices` allow depends on the moment, so the result must say.
            has_choices = any(each.has_choices for each in self._tools[call.name])
            return has_choices and bool(_REFUSAL.match(call.result) or _NO_CHOICE in call.result)
        return contains(refusal, call.result) or bool(_REFUSAL.match(call.result))

    def _refusal(self, name: str, arguments: Any) -> str | None:
        """What the model would be told, if no tool can take this call."""
        text = unavailable(name).text
        for tool in self._tools.get(name, []):
            try:
                tool.signature.arguments.parse(arguments)
            except Exception as error:  # A validator is users' code.
                text = str(error)
            else:
                return None
        return text

    def are_same(self, name: str, wanted: Any, sent: Any) -> bool:
        """Whether the tool would be given the same values."""
        for tool in self._tools.get(name, []):
            one, other = _validated(tool, wanted), _validated(tool, sent)
            if one is None or other is None:
                continue
            keys = [key for key in one | other if f"{name}.{key}" not in self._ignored]
            differing = [key for key in keys if one.get(key, ...) != other.get(key, ...)]
            # A model class may generate an id or a time, so that equal text gives unequal values.
            if all(_is_spelt_alike(key, wanted, sent) for key in differing):
                return True
        return compact(wanted) == compact(sent)


def _validated(tool: Tool, arguments: Any) -> dict[str, Any] | None:
    """The values that differ from their defaults. `Choices` were checked when the call ran."""
    with suppress(Exception):  # A validator is users' code.
        fields = tool.parameters.get("properties", {})
        return {
            key: value
            for key, value in tool.signature.arguments.parse(arguments).items()
            if as_data(value) != fields.get(key, {}).get("default")
        }
    return None


def _is_spelt_alike(key: str, wanted: Any, sent: Any) -> bool:
    both_have_it = all(isinstance(each, dict) and key in each for each in (wanted, sent))
    return both_have_it and bool(wanted[key] == sent[key])


@dataclass
class WantedCall:
    """A scripted call, and the model's call that answers to it."""

    name: str
    arguments: Any
    batch: int
    """Which of the turn's scripted steps holds it."""
    result: str | None = None
    made: Step | None = None


def wanted_calls(steps: Sequence[script.Step], results: Sequence[str]) -> list[WantedCall]:
    calls = [
        WantedCall(call.name, FunctionCall("", *call).parsed_arguments(), batch)
        for batch, step in enumerate(steps)
        for call in step.calls
    ]
    for call, result in zip(calls, results, strict=False):
        call.result = result
    return calls


def pair(wanted: Sequence[WantedCall], made: Sequence[Step], rules: ToolRules) -> list[Step]:
    """Set each wanted call's `made`, and give the calls that are left over."""
    left = list(made)
    for call in wanted:
        alike = [
            each
            for each in left
            if each.name == call.name and rules.are_same(call.name, call.arguments, each.arguments)
        ]
        if alike:
            # A model may try too early, or look something up both before and after a change.
            fitting = [each for each in alike if contains(each.text, call.result or "")]
            call.made = min(fitting or alike, key=was_refused)
            left = [each for each in left if each is not call.made]
    return left
