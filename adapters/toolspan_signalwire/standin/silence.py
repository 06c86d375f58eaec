"""The platform's two timers for a caller who says nothing."""

from typing import Any


class Silence:
    """One silence. The nudge comes again and again, and does not put the hang-up off.

    A timer that the SWML does not set is left out, as a chat has no clock for it.
    """

    def __init__(self, params: dict[str, Any]) -> None:
        self._nudge_every = float(params.get("attention_timeout", 0)) / 1000
        self._left = float(params.get("inactivity_timeout", "inf")) / 1000
        self._waits = 0

    def until_nudge(self) -> float | None:
        """The seconds to the next nudge, if one comes before the hang-up."""
        self._waits += 1
        if not self._has_nudge_to_come():
            return None
        self._left -= self._nudge_every
        return self._nudge_every

    def until_hang_up(self) -> float | None:
        """The seconds to the hang-up, if that is next. The caller can answer the first nudge."""
        may_answer = self._waits == 1 and self._nudge_every
        is_next = not (may_answer or self._has_nudge_to_come() or self._left == float("inf"))
        return self._left if is_next else None

    def _has_nudge_to_come(self) -> bool:
        return 0 < self._nudge_every < self._left
