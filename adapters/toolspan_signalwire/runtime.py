"""One call's conversation, open for as long as its webhooks overlap in this process."""

import asyncio
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

from toolspan import Outcome
from toolspan.adapter import Caller, Conversation, FunctionCall, Plan, Settled
from toolspan.adapter.helpers import unavailable
from toolspan_signalwire.call_log import HANDOFF_CUE, CallLog
from toolspan_signalwire.delivery import HANGUP, PROMPT_KEY, STARTUP, Delivery
from toolspan_signalwire.functions import STEP, Functions
from toolspan_signalwire.host import CallHost, Reply, SwaigAction
from toolspan_signalwire.seal import StoredCall
from toolspan_signalwire.templates import literal

_TOO_LATE = "The tool did not run: another agent took over after this call was made."


class _Told(NamedTuple):
    """What a reply gave the platform: the agent, and digests of its functions and its prompt."""

    agent: str
    offer: int
    prompt: int

    @classmethod
    def of(cls, stored: StoredCall) -> "_Told":
        return cls(stored.agent, stored.offer, stored.prompt)


class CallRuntime:
    """Runs requests on a conversation, and tells the platform what has changed."""

    conversation: Conversation

    def __init__(self, plan: Plan, functions: Functions, voice: Callable[[], str | None]) -> None:
        self._plan, self._functions, self._voice = plan, functions, voice
        self._running: set[Delivery] = set()
        self._settling = asyncio.Lock()
        self._greets = self._farewell = False

    async def open(self, delivery: Delivery, stored: StoredCall | None) -> None:
        """Open the stored conversation, or else a new one. Raises `StateError`."""
        caller = Caller(delivery.call_id, *stored.claims) if stored else delivery.caller()
        self._claims, self._host = list(caller[1:]), CallHost(delivery.body)
        stored = stored if stored and stored.revision else None
        state = stored.state if stored else None
        self.conversation = await self._plan.open(caller, self._host, state)
        # State with no such notes is from 0.1.0, whose SWML gave each tool a function of its own.
        notes = self.conversation.session.notes
        self._notes: dict[str, Any] = notes.setdefault("signalwire", {"shares": not stored})
        if not self._notes["shares"]:
            self._functions = self._functions.unshared
        self._host.waiting = self._notes.pop("waiting", [])
        self._first = _Told(self._plan.entry.name, self._functions.first_offer.digest, 0)
        self._told = _Told.of(stored) if stored else self._first

    async def catch_up(self, delivery: Delivery, carried: StoredCall | None) -> None:
        """Bring the conversation to where the request stands. One request at a time."""
        conversation, self._host.body = self.conversation, delivery.body
        if delivery.function != HANGUP:
            self._greets |= (await conversation.start()).reply
            is_current = carried is not None and carried.revision == conversation.revision
            has_replied = is_current and self._is_idle()
            turn, steps = self._count(delivery.log) if delivery.function != STARTUP else (0, 0)
            await conversation.follow(turn, steps, has_replied=has_replied)

    def _count(self, log: CallLog) -> tuple[int, int]:
        """The turn and the step, from what the log has gained since the last request."""
        turn = self.conversation.session.turn
        results, turns, steps = self._notes.get("log", (log.results, turn, log.recent_results))
        if log.results > results:  # The calls of one batch show the same results.
            steps += 1
            # A line that was spoken before our last result was given is no answer to that.
            turns = max(turns, log.turns_by_result[results])
        steps = min(steps, log.recent_results)
        self._notes["log"] = [max(results, log.results), max(turns, log.turns), steps]
        return turn + max(0, log.turns - turns), steps

    async def run(
        self, delivery: Delivery, carried: StoredCall | None, key: str, id: str
    ) -> tuple[Reply, StoredCall]:
        """Do what the request asks. `key` is its idempotency key, and `id` the model's call id."""
        if delivery.function == STARTUP:
            outcome = Outcome("The call has begun.", reply=self._greets)
        elif delivery.function == HANGUP:
            await self.conversation.close()
            outcome = Outcome("", reply=False)
        else:
            outcome = await self._call(delivery, carried, key, id)
        if self._farewell and self._host.has_handed_off and not self.conversation.session.ending:
            self._host.waiting.append({"user_input": HANDOFF_CUE})
        actions, is_last = self._changes(delivery, carried), self._is_idle()
        # The calls that overlap a handoff report it too, so they also wait for the farewell.
        farewell, self._farewell = self._farewell, self._farewell and not is_last
        reply = self._host.reply(outcome, actions, farewell=farewell, last=is_last)
        if delivery.function == STARTUP and not outcome.reply:
            del reply["response"]["tool_prompt"]  # It would stay in the prompt for the whole call.
        return reply, self.snapshot()

    def _is_idle(self) -> bool:
        """Whether no other reply is to come. A hung tool must not hold back a hang-up."""
        return all(each.is_overdue for each in self._running)

    async def _call(
        self, delivery: Delivery, carried: StoredCall | None, key: str, id: str
    ) -> Outcome:
        call = FunctionCall(id, self._functions.tool_names[delivery.function], delivery.arguments)
        refusal = self._refusal(call.name, delivery, carried)
        self._running.add(delivery)
        try:
            outcome = await self.conversation.call(
                call, native=delivery.body, idempotency_key=key, refusal=refusal
            )
            async with self._settling:  # A reply must not leave in the middle of a handoff.
                settled = await self.conversation.settle()
                self._farewell |= settled is Settled.FAREWELL
        finally:
            self._running.remove(delivery)
        return outcome

    def _refusal(self, name: str, delivery: Delivery, carried: StoredCall | None) -> Outcome | None:
        """Core finds a tool by its name, which may not be the tool that the model was shown."""
        try:
            tool = self.conversation.offered(name)
            function = tool and self._functions.find(self.conversation.agent, tool)
        except BaseException as error:  # A toolset's `tools` is users' code.
            self.conversation.report(error)
            return unavailable(name)
        if not tool:
            return None  # Core says why.
        if not function or function.name != delivery.function:
            return unavailable(delivery.function)
        # Only one plain tool does the same for every agent. A method or a namesake does not.
        if function.tools != [tool] and self._predates_agent(delivery, carried):
            return Outcome(_TOO_LATE, is_error=True)
        return None

    def _predates_agent(self, delivery: Delivery, carried: StoredCall | None) -> bool:
        """Whether the model made this call before it was shown the active agent."""
        revision, batch = self._notes.get("handoff", (0, None))
        seen = (carried.agent, carried.revision) if carried else (self._plan.entry.name, 0)
        is_behind = seen[0] != self.conversation.agent or seen[1] < revision
        # Calls of one batch may be sent one by one, each with the state that the last one left.
        return is_behind or self._host.has_handed_off or delivery.log.batch == batch

    def _changes(self, delivery: Delivery, carried: StoredCall | None) -> list[SwaigAction]:
        """The actions that bring the platform up to date. The first is where the state goes."""
        conversation = self.conversation
        handed_off, self._host.has_handed_off = self._host.has_handed_off, False
        if handed_off:
            self._notes["handoff"] = [conversation.revision + 1, delivery.log.batch or None]
        # Replies can be lost or overtaken, so the platform may be at either of these.
        known = {self._told, _Told.of(carried) if carried else self._first}
        data: dict[str, str] = {}
        actions: list[SwaigAction] = [{"set_global_data": data}]
        try:
            view = conversation.view()
            offer = self._functions.offer(view.agent, view.enabled)
        except Exception as error:  # Users' code, and the tool has run: keep the last prompt.
            conversation.report(error)
            return actions
        for fault in offer.faults:
            conversation.report(fault)
        prompt = literal("\n\n".join(filter(None, [view.instructions, *offer.notes])))
        data[PROMPT_KEY], digest = prompt, zlib.crc32(prompt.encode(errors="replace"))
        self._told = _Told(view.agent, offer.digest, digest)
        if moved := handed_off or any(each.agent != view.agent for each in known):
            actions.append({"change_context": self._functions.contexts[view.agent]})
        elif any(each.prompt != digest for each in known):
            actions.append({"change_step": STEP})  # Its text may be read only when it is entered.
        if any(each.offer != offer.digest for each in known):
            actions.append({"toggle_functions": self._functions.toggles(offer)})
        voice = view.options.get("voice", self._voice() if moved else None)
        if voice and (moved or not carried):
            actions.append({"change_voice": voice})
        return actions

    def snapshot(self) -> StoredCall:
        """The call as it stands, with any actions that no reply has taken yet."""
        if self._host.waiting:
            self._notes["waiting"] = list(self._host.waiting)
        state, (agent, offer, prompt) = self.conversation.dump(), self._told
        self._notes.pop("waiting", None)
        return StoredCall(state, self.conversation.revision, agent, offer, self._claims, prompt)
