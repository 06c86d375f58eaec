"""One SWAIG request. It has no id, so its identity comes from what it carries."""

import hashlib
import json
import time
from collections.abc import Collection, Mapping
from typing import Any

from toolspan.adapter import Caller
from toolspan_signalwire.call_log import CallLog
from toolspan_signalwire.protocol import ANSWER_KEY, HANGUP, STARTUP, STATE_KEY, table
from toolspan_signalwire.seal import V1_PREFIX
from toolspan_signalwire.templates import original_json


class Delivery:
    """A request, which may be one that was delivered before.

    Attributes:
        arguments: The model's arguments, as the tool is to get them.
        parts: The constructor's arguments after `call_id`, to rebuild this on another replica.
        carried: The sealed state that came with it.
        is_overdue: Its deadline has passed, so its reply will not be sent.
        is_forwarded: It may have reached another replica, which would run it.
    """

    def __init__(
        self,
        call_id: str,
        function: str,
        body: Mapping[str, Any],
        parsed: Any = None,
        fillers: Collection[str] = (),
    ) -> None:
        self.call_id, self.function, self.body = call_id, function, body
        self.parts = function, body, parsed, tuple(fillers)
        self._sent = _arguments(body, parsed)
        self.arguments = original_json(self._sent)
        self.carried = table(body, "global_data").get(STATE_KEY)
        self.log = CallLog(body, fillers)
        self.received_at = time.time()
        self.is_overdue = self.is_forwarded = False

    def identities(self) -> dict[str, str]:
        """Maps a key to an id for each tool call that this may be. A redelivery has the same keys.

        There are several when a batch holds one call twice. Where the log does not show the call,
        what it carries tells a second call from a redelivery, since every answer changes that.
        """
        if self.function in (STARTUP, HANGUP):
            return {hook_key(self.call_id, self.function): self.function}
        shown = {
            _digest(self.call_id, self.function, self._sent, each.place, each.id): each.id
            for each in self.log.unanswered
            if (each.name, each.arguments) == (self.function, self._sent)
        }
        return shown or {(key := self.carried_key()): key}

    @property
    def is_identity_ambiguous(self) -> bool:
        """Whether an identical call of the same batch would have this one's identity."""
        return self.carried_key() in self.identities()

    def carried_key(self) -> str:
        """The key of this request's function and arguments, at this point of the call."""
        data = table(self.body, "global_data")
        nonce = str(self.carried)[:32]  # Sealed text begins with one.
        same = (self.call_id, self.function, self._sent, nonce)
        if nonce.startswith(V1_PREFIX) and ANSWER_KEY not in data:
            return _digest(*same, str(data.get("toolspan_unknown")))  # As 0.1.0 marked it.
        answers = data.get(ANSWER_KEY), table(self.body, "meta_data").get(ANSWER_KEY)
        return _digest(*same, str(answers), str(self.log.turns))

    def caller(self) -> Caller:
        """Who is calling, as the request that begins the conversation has it."""
        variables = table(table(self.body, "vars"), "userVariables")
        number = table(self.body, "call").get("from") or self.body.get("caller_id_num")
        user_id = self.body.get("user_id") or variables.get("user_id")
        return Caller(self.call_id, user_id and str(user_id), number and str(number), variables)


def hook_key(call_id: str, *hook: str) -> str:
    """A hook fires once in a call, so the call's id and the hook's name are its key."""
    return _digest(call_id, *hook)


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
