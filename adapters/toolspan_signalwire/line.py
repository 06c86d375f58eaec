"""One call's conversation, open for as long as its webhooks overlap in this process."""

import asyncio

from toolspan import Outcome
from toolspan.adapter import Caller, Conversation, FunctionCall, Plan, Settled
from toolspan.adapter.helpers import unavailable
from toolspan_signalwire.delivery import PROMPT_KEY, STATE_KEY, Delivery
from toolspan_signalwire.functions import HANGUP, STARTUP, Functions
from toolspan_signalwire.host import CallHost, Reply, SwaigAction
from toolspan_signalwire.seal import Sealer, Snapshot
from toolspan_signalwire.templates import literal


class Line:
    """Runs requests on a conversation, and tells the platform what has changed.

    Attributes:
        sealed: The state as it was last sealed.
    """

    conversation: Conversation
    sealed: str

    def __init__(self, plan: Plan, functions: Functions, sealer: Sealer, voice: str | None) -> None:
        self._plan, self._functions, self._sealer, self._voice = plan, functions, sealer, voice
        self._first = self._told = (plan.entry.name, functions.first_offer.digest)
        self._running, self._settling = 0, asyncio.Lock()
        self._greets = self._farewell = False

    async def open(self, delivery: Delivery, snapshot: Snapshot | None) -> None:
        """Open the snapshot, or else a new conversation. Raises `StateError`."""
        caller = Caller(delivery.call_id, *snapshot.claims) if snapshot else delivery.caller()
        self._claims = list(caller[1:])
        self._host = CallHost(delivery.body)
        self.conversation = await self._plan.open(
            caller, self._host, snapshot.state if snapshot else None
        )
        if snapshot:
            self._told = (snapshot.agent, snapshot.offer)

    async def catch_up(self, delivery: Delivery, carried: Snapshot | None) -> None:
        """Bring the conversation to where the request stands. One request at a time."""
        conversation, self._host.body = self.conversation, delivery.body
        if delivery.function != HANGUP:
            self._greets |= (await conversation.start()).reply
            is_current = carried is not None and carried.revision == conversation.revision
            has_replied = is_current and not self._running
            await conversation.follow(delivery.turns, delivery.steps, has_replied=has_replied)

    async def run(self, delivery: Delivery, carried: Snapshot | None, key: str, id: str) -> Reply:
        """Do what the request asks. `key` is its idempotency key, and `id` the model's call id."""
        handed_off = False
        if delivery.function == STARTUP:
            outcome = Outcome("The call has begun.", reply=self._greets)
        elif delivery.function == HANGUP:
            await self.conversation.close()
            outcome = Outcome("", reply=False)
        else:
            self._running += 1
            try:
                outcome = await self._call(delivery, key, id)
                async with self._settling:  # A reply must not leave in the middle of a handoff.
                    settled = await self.conversation.settle()
                    self._farewell |= settled is Settled.FAREWELL
                handed_off = settled in (Settled.FAREWELL, Settled.HANDED_OFF)
            finally:
                self._running -= 1
        actions = self._changes(delivery, carried, handed_off)
        # The calls that overlap a handoff report it too, so they also wait for the farewell.
        farewell, self._farewell = self._farewell, self._farewell and self._running > 0
        return self._host.reply(outcome, actions, farewell=farewell, last=not self._running)

    async def _call(self, delivery: Delivery, key: str, id: str) -> Outcome:
        call = FunctionCall(id, self._functions.tools[delivery.function].name, delivery.arguments)
        is_namesake = self._is_namesake(call.name, delivery.function)
        refusal = unavailable(delivery.function) if is_namesake else None
        return await self.conversation.call(
            call, native=delivery.body, idempotency_key=key, refusal=refusal
        )

    def _is_namesake(self, name: str, function: str) -> bool:
        """Whether the name would run another tool than the one that the model was shown."""
        if name not in self._functions.contested or not (tool := self.conversation.offered(name)):
            return False
        return self._functions.name(self.conversation.agent, tool) != function

    def _changes(
        self, delivery: Delivery, carried: Snapshot | None, handed_off: bool
    ) -> list[SwaigAction]:
        conversation = self.conversation
        state = conversation.dump()
        # Replies can be lost or overtaken, so the platform may be at either of these.
        known = {self._told, (carried.agent, carried.offer) if carried else self._first}
        data: dict[str, str] = {}
        actions: list[SwaigAction] = [{"set_global_data": data}]
        try:
            view = conversation.view()
        except Exception as error:  # Instructions are users' code, and the tool has run by now.
            conversation.report(error)
        else:
            data[PROMPT_KEY] = literal(view.instructions)
            offer = self._functions.offer(view.agent, view.enabled)
            self._told = (view.agent, offer.digest)
            if moved := handed_off or any(agent != view.agent for agent, _ in known):
                actions.append({"change_context": self._functions.contexts[view.agent]})
            if any(digest != offer.digest for _, digest in known):
                actions.append({"toggle_functions": self._functions.toggles(offer)})
            voice = view.options.get("voice", self._voice if moved else None)
            if voice and (moved or not carried):
                actions.append({"change_voice": voice})
        data[STATE_KEY] = self.seal(state)
        return actions

    def seal(self, state: str) -> str:
        """Make what the conversation has just dumped its latest state."""
        conversation = self.conversation
        snapshot = Snapshot(conversation.revision, *self._told, self._claims, state)
        self.sealed = self._sealer.seal(conversation.session.id, snapshot)
        return self.sealed
