"""One SWAIG request. It names no invocation, turn or batch, so those come from its call log."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from toolspan.adapter import Caller

STARTUP, HANGUP = "startup_hook", "hangup_hook"
STATE_KEY, PROMPT_KEY = "toolspan_state", "toolspan_prompt"
UNKNOWN_KEY = "toolspan_unknown"  # Changed by an answer that has no new state to give.
ANSWER_SECONDS = 900.0  # SignalWire's four attempts take at most ten minutes.


class Delivery:
    """A request, which may be one that was delivered before.

    Attributes:
        carried: The sealed state that came with it.
        turns: How many times the caller has spoken. With no log it is 0, so no turn begins.
        steps: The batches of calls that the model has finished since the caller spoke.
        asked: The id of each call like this one that the log shows unanswered, by its place there.
        batch: Names the batch that the log shows unanswered, if there is one.
        is_overdue: Its deadline has passed, so its reply will not be sent.
    """

    def __init__(
        self, call_id: str, function: str, body: Mapping[str, Any], parsed: Any = None
    ) -> None:
        self.call_id, self.function, self.body = call_id, function, body
        self.arguments = _arguments(body, parsed)
        self.carried = table(body, "global_data").get(STATE_KEY)
        self.turns = self.steps = 0
        self.batch, self.is_overdue = "", False
        self.asked: dict[str, str] = {}
        if log := call_log(body):
            self._read(log)

    def _read(self, log: list[dict[str, Any]]) -> None:
        speakers = [entry.get("role") for entry in log]
        self.turns = speakers.count("user")
        spoke = len(log) - speakers[::-1].index("user") if self.turns else 0
        batches = [at for at in range(spoke, len(log)) if _listed(log[at], "tool_calls")]
        if not batches:
            self.steps = speakers[spoke:].count("tool")
            return
        at = batches[-1]
        calls = _listed(log[at], "tool_calls")
        answered = [each.get("tool_call_id") for each in log[at:] if each.get("role") == "tool"]
        is_open = len(answered) < len(calls)
        self.steps = len(batches) - is_open
        self.batch = _digest(str(at), str(calls[0].get("id")))[:8] if is_open else ""
        for index, call in enumerate(calls if is_open else ()):
            asked, id = table(call, "function"), call.get("id")
            is_this = (asked.get("name"), asked.get("arguments")) == (self.function, self.arguments)
            if is_this and id not in answered:
                self.asked[f"{at}.{index}"] = str(id)

    def identities(self) -> dict[str, str]:
        """The calls that this may be: an id for each, by a key that a redelivery would share.

        There are several when a batch holds one call twice. Where the log does not show the call,
        the carried state tells a second call from a redelivery, since every answer changes it.
        """
        if self.function in (STARTUP, HANGUP):
            return {self.hook_key(self.function): self.function}
        same = (self.call_id, self.function, self.arguments)
        if self.asked:
            return {_digest(*same, place, id): id for place, id in self.asked.items()}
        nonce = str(self.carried)[:32]  # Sealed text begins with one.
        key = _digest(*same, nonce, str(table(self.body, "global_data").get(UNKNOWN_KEY)))
        return {key: key}

    def hook_key(self, hook: str) -> str:
        """A hook fires once in a call, so its name identifies it."""
        return _digest(self.call_id, hook)

    def caller(self) -> Caller:
        """Who is calling, as the request that begins the conversation has it."""
        variables = table(table(self.body, "vars"), "userVariables")
        number = table(self.body, "call").get("from") or self.body.get("caller_id_num")
        user_id = self.body.get("user_id") or variables.get("user_id")
        return Caller(self.call_id, user_id and str(user_id), number and str(number), variables)


def call_log(body: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The transcript. The raw one is preferred, because the other can shrink."""
    return _listed(body, "raw_call_log") or _listed(body, "call_log")


def table(holder: Mapping[str, Any], key: str) -> dict[str, Any]:
    """A field that should be an object, or an empty one."""
    value = holder.get(key)
    return value if isinstance(value, dict) else {}


def _listed(holder: Mapping[str, Any], key: str) -> list[dict[str, Any]]:
    value = holder.get(key)
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _arguments(body: Mapping[str, Any], parsed: Any) -> str:
    """The model's own text if it is there: the platform's parse turns broken JSON into `{}`."""
    match body.get("argument"):
        case {"raw": str(raw)} if raw:
            return raw
        case {"parsed": [first, *_]}:
            return json.dumps(first)
    parsed = parsed or body.get("arguments")
    return json.dumps(parsed) if parsed else ""


def _digest(*parts: str) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]
