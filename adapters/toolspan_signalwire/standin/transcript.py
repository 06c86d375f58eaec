"""The stand-in's transcript: what its model reads, and the two logs that webhooks carry."""

import time
from collections.abc import Sequence
from typing import Any

from toolspan.adapter import FunctionCall
from toolspan.adapter.model import ChatMessage, assistant_message, tool_message

_RESULT_PREFACE = "Tool result below. Remain in the same language.\n"


class Transcript:
    """The logs have the shapes of real calls, where a call shows only once it has its result."""

    def __init__(self) -> None:
        self.messages: list[ChatMessage] = []
        self.skipped_seconds = 0.0
        """How far silences have put the call's clock ahead."""
        self._merged: list[dict[str, Any]] = []
        self._raw: list[dict[str, Any]] = []

    def logs(self) -> dict[str, Any]:
        """The fields of a webhook's body."""
        return {"call_log": list(self._merged), "raw_call_log": list(self._raw)}

    def log(self, role: str, text: str, **fields: str) -> None:
        """Add an entry to both logs. The model does not read it."""
        for entries in (self._merged, self._raw):
            entries.append(self._entry(role, text) | fields)

    def _entry(self, role: str, text: str) -> dict[str, Any]:
        microseconds = round((time.time() + self.skipped_seconds) * 1e6)
        return {"role": role, "content": text, "timestamp": microseconds}

    def wipe(self) -> None:
        """Only the raw log keeps what came before an isolated context."""
        self.messages, self._merged = [], []

    def add(self, role: str, text: str) -> None:
        """Add a message that the platform makes up."""
        self.messages.append({"role": role, "content": text})
        self.log(role, text)

    def add_caller(self, text: str) -> None:
        """The raw log has a line in pieces, as if the caller had paused after the first word."""
        self.messages.append({"role": "user", "content": text})
        self._merged.append(self._entry("user", text))
        first, _, rest = text.partition(" ")
        pieces = [f"{first} ", rest] if first.strip() and rest.strip() else [text]
        self._raw += [self._entry("user", piece) for piece in pieces]

    def add_reply(self, words: str, calls: Sequence[FunctionCall]) -> None:
        """Add what the model said and asked for."""
        self.messages.append(assistant_message(words, calls))
        if words:
            self.log("assistant", words)

    def add_result(self, call: FunctionCall, text: str) -> None:
        """Only the merged log has the call, in an entry of its own. No result has its call's id."""
        self.messages.append(tool_message(call.id, text))
        self.log("system-log", f"Calling function: {call.name}", action="function_call")
        self._merged.append(assistant_message("", [call]) | {"content": ""})
        self.log("tool", _RESULT_PREFACE + text, function_name=call.name)
