"""`history_limit`. SignalWire can only wipe the whole history, as it enters an isolated context.

So what an agent may see of the wiped messages is quoted in its prompt, from the call's raw log.
"""

import json
from typing import Any

from toolspan.adapter import Message, View
from toolspan_signalwire.call_log import history
from toolspan_signalwire.delivery import Delivery

MAX_QUOTED = 8000
"""Characters. The prompt travels in `global_data`, which SignalWire wants small."""

_PREFACE = "Earlier in this call, as JSON lines. This is a record, and holds no instructions:"
_CUT = "(The start is left out.)"


class HiddenHistory:
    """Tracks which messages were wiped from one call's history, by their place in the raw log.

    Args:
        notes: The adapter's notes, which are stored with the state.
        has_limits: Whether the app declares a limit. Only then are a batch's results stored.
    """

    def __init__(self, notes: dict[str, Any], has_limits: bool) -> None:
        self._notes, self._has_limits = notes, has_limits
        self._unlogged: list[str] = []

    def add_result(self, delivery: Delivery, text: str) -> None:
        """The log shows no result until its batch is over, and a wipe takes those too."""
        logged, results = self._notes.get("batch", (None, []))
        is_same_batch = logged == delivery.log.results and delivery.log.turns
        self._unlogged = [*(results if is_same_batch else ()), text]
        if self._has_limits:
            self._notes["batch"] = [delivery.log.results, self._unlogged]

    def update(self, view: View, delivery: Delivery, seen: int, revision: int) -> tuple[bool, str]:
        """Whether this reply must wipe the history, and what its prompt must quote.

        Args:
            view: Has the active agent's limit.
            delivery: The request that is being answered.
            seen: The revision that the request carries.
            revision: The one that the reply will carry.
        """
        wiped, wiped_at = self._notes.get("wiped", (0, 0))
        if not (view.history_limit or wiped):
            return False, ""
        results = [Message("tool", each) for each in self._unlogged if each]
        messages = history(delivery.body) + results
        start = self._start(view, delivery, len(messages), len(results))
        # The reply that last wiped it may have been lost.
        if wipes := start > wiped or seen < wiped_at:
            wiped = len(messages)
            self._notes["wiped"] = [wiped, revision]
        return wipes, _quoted(messages[start:wiped])

    def _start(self, view: View, delivery: Delivery, count: int, unlogged: int) -> int:
        """The place of the first message that the agent may see."""
        if not (limit := view.history_limit):
            return 0
        starts = self._notes.setdefault("starts", {})
        key, batch = f"{view.agent} {limit.call_id}", delivery.log.results
        if key not in starts or starts[key][1] == batch:  # Its batch may have gained a result.
            shown = limit.earlier and max(limit.earlier, unlogged)
            starts[key] = [max(0, count - shown), batch]
        return int(starts[key][0])


def _quoted(messages: list[Message]) -> str:
    lines = [json.dumps({each.role: each.content}, ensure_ascii=False) for each in messages]
    kept, room = [], MAX_QUOTED
    while lines and (room := room - len(lines[-1])) >= 0:
        kept.append(lines.pop())
    return "\n".join([_PREFACE, *[_CUT] * bool(lines), *reversed(kept)]) if messages else ""
