"""The actions that bring the platform's prompt, functions and voice up to date with the app."""

import logging
import zlib
from collections.abc import Callable
from typing import NamedTuple

from toolspan.adapter import Conversation, View
from toolspan_signalwire.actions import SwaigAction
from toolspan_signalwire.delivery import Delivery
from toolspan_signalwire.functions import ISOLATED, STEP, Functions
from toolspan_signalwire.hiding import HiddenHistory
from toolspan_signalwire.protocol import PROMPT_KEY
from toolspan_signalwire.seal import StoredCall
from toolspan_signalwire.templates import literal

log = logging.getLogger("toolspan")

WIPE = {"change_context": ISOLATED}


class Told(NamedTuple):
    """What a reply gave the platform: the agent, and digests of its functions and its prompt."""

    agent: str
    offer: int
    prompt: int


class Changes:
    """Works out the actions that update one call. `told` is what the latest reply gave."""

    def __init__(
        self,
        conversation: Conversation,
        functions: Functions,
        hidden: HiddenHistory,
        first_voice: Callable[[], str | None],
        stored: StoredCall | None,
    ) -> None:
        self._conversation, self._functions = conversation, functions
        self._hidden, self._first_voice = hidden, first_voice
        self.told = self._told_with(stored)

    def _told_with(self, stored: StoredCall | None) -> Told:
        if stored:
            return Told(stored.agent, stored.offer, stored.prompt)
        return Told(next(iter(self._functions.contexts)), self._functions.first_offer.digest, 0)

    def actions(
        self, delivery: Delivery, carried: StoredCall | None, handed_off: bool
    ) -> list[SwaigAction]:
        """The actions of this request's reply. The first is `set_global_data`, for the state."""
        conversation, functions = self._conversation, self._functions
        # Replies can be lost or overtaken, so the platform may be at either of these.
        known = {self.told, self._told_with(carried)}
        data: dict[str, str] = {}
        actions: list[SwaigAction] = [{"set_global_data": data}]
        try:
            view = conversation.view()
            offer = functions.offer(view.agent, view.enabled)
        except Exception as error:  # Users' code, and the tool has run: keep the last prompt.
            conversation.report(error)
            return actions
        for fault in offer.faults:
            conversation.report(fault)
        wipes, quoted = self._history(view, delivery, carried)
        prompt = literal("\n\n".join(filter(None, [view.instructions, *offer.notes, quoted])))
        data[PROMPT_KEY], digest = prompt, zlib.crc32(prompt.encode(errors="replace"))
        self.told = Told(view.agent, offer.digest, digest)
        if moved := handed_off or wipes or any(each.agent != view.agent for each in known):
            actions.append({"change_context": functions.contexts[view.agent]})
        elif any(each.prompt != digest for each in known):
            actions.append({"change_step": STEP})  # Its text may be read only when it is entered.
        if wipes:  # Only entering the isolated context wipes, so the line above leaves it first.
            actions.append(WIPE)
        if any(each.offer != offer.digest for each in known):
            actions.append({"toggle_functions": functions.toggles(offer)})
        voice = view.options.get("voice", self._first_voice() if moved else None)
        if voice and (moved or not carried):
            actions.append({"change_voice": voice})
        return actions

    def _history(
        self, view: View, delivery: Delivery, carried: StoredCall | None
    ) -> tuple[bool, str]:
        if self._functions.can_wipe:
            seen = carried.revision if carried else 0
            return self._hidden.update(view, delivery, seen, self._conversation.revision + 1)
        if view.history_limit:
            log.error("Conversation %r began too early for history_limit", delivery.call_id)
        return False, ""
