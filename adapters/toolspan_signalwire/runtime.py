"""One call's conversation, open for as long as its webhooks overlap in this process."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

from toolspan import Outcome, Task
from toolspan.adapter import Caller, Conversation, FunctionCall, Plan, Settled
from toolspan.adapter.helpers import unavailable
from toolspan.adapter.model import HANDOFF_CUE
from toolspan_signalwire.call_log import CallLog, history
from toolspan_signalwire.changes import WIPE, Changes
from toolspan_signalwire.delivery import Delivery
from toolspan_signalwire.end_reason import end_reason
from toolspan_signalwire.functions import Functions
from toolspan_signalwire.hiding import HiddenHistory
from toolspan_signalwire.host import CallHost, Reply, plain_reply
from toolspan_signalwire.protocol import HANGUP, NO_BARGE_KEY, STARTUP
from toolspan_signalwire.seal import StoredCall

_TOO_LATE = "The tool did not run: another agent took over after this call was made."
# The attributes in which the host holds things for the next reply, by their names in stored state.
_UNSENT = {"waiting": "pending_actions", "news": "extra_text", "ending": "ending"}


class CallRuntime:
    """Runs requests on a conversation, and tells the platform what has changed."""

    conversation: Conversation

    def __init__(self, plan: Plan, functions: Functions, voice: Callable[[], str | None]) -> None:
        self._plan, self._functions, self._voice = plan, functions, voice
        self._running: set[Delivery] = set()
        self._settling = asyncio.Lock()
        self._greets = self._farewell = False

    async def open(
        self,
        delivery: Delivery,
        stored: StoredCall | None,
        save: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """Open the stored conversation, or else a new one. Raises `StateError`."""
        caller = Caller(delivery.call_id, *stored.claims) if stored else delivery.caller()
        self._claims, self._host = list(caller[1:]), CallHost(delivery.body, save)
        stored = stored if stored and stored.revision else None
        state = stored.state if stored else None
        self.conversation = await self._plan.open(caller, self._host, state)
        # State with no such notes is from 0.1.0, whose SWML gave each tool a function of its own.
        notes = self.conversation.session.notes
        self._notes: dict[str, Any] = notes.setdefault("signalwire", {"shares": not stored})
        if not self._notes["shares"]:
            self._functions = self._functions.for_v1_call
        for name, attribute in _UNSENT.items():
            if name in self._notes:
                setattr(self._host, attribute, self._notes.pop(name))
        self._host.has_handed_off = self._notes.pop("cut_short", False)
        self._hidden = HiddenHistory(self._notes, self._functions.has_limits)
        self._changes = Changes(
            self.conversation, self._functions, self._hidden, self._voice, stored
        )

    async def catch_up(self, delivery: Delivery, carried: StoredCall | None) -> None:
        """Update the conversation from the request's log. Call it for one request at a time."""
        conversation, self._host.body = self.conversation, delivery.body
        # We hold the lock, so any other process that was running a background tool is dead.
        conversation.background.give_up_on_others()
        if delivery.function != HANGUP:
            self._greets |= (await conversation.start()).reply
            replied = self._notes.get("replied", conversation.revision)  # Late work saves too.
            is_current = carried is not None and carried.revision >= replied
            has_replied = is_current and self._is_idle()
            turn, steps = self._count(delivery.log) if delivery.function != STARTUP else (0, 0)
            skipped = delivery.log.turns - turn  # The log may count more turns than core does.
            await conversation.follow(
                turn,
                steps,
                has_replied=has_replied,
                is_ending_owed=bool(self._host.ending),  # A background tool may have asked for it.
                dictated_turns=[each - skipped for each in delivery.log.dictated_turns],
            )
        if self._plan.app_spec.on_message and not conversation.is_closed:
            self._pass_on_lines(delivery)

    def _pass_on_lines(self, delivery: Delivery) -> None:
        messages, passed = history(delivery.body), self._notes.get("lines", 0)
        if messages and messages[-1].role == "user" and delivery.function != HANGUP:
            messages.pop()  # The caller may still be speaking it.
        for role, text in messages[passed:]:
            if role != "tool":
                self.conversation.lines.add(role, text)
        self._notes["lines"] = max(passed, len(messages))

    @property
    def was_cut_short(self) -> bool:
        """Whether a process died in a task's `then`, so that the platform is still in that task."""
        return self._host.has_handed_off and not self._running

    def may_run_again(self, function: str) -> bool:
        """Whether it only reads. A task's tool may also complete the task, and run its `then`."""
        agent = self._plan.agents[self.conversation.agent]
        name = self._functions.tool_names.get(function)
        tools = [each for each in self._plan.tools if each.name == name]
        is_read_only = bool(tools) and all(each.read_only for each in tools)
        return is_read_only and not isinstance(agent.sample, Task)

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
        self,
        delivery: Delivery,
        carried: StoredCall | None,
        key: str,
        id: str,
        may_have_run: str = "",
    ) -> tuple[Reply, StoredCall]:
        """Do what the request asks. `key` is its idempotency key, and `id` the model's call id.

        If `may_have_run` is given, the tool does not run, and the model reads that text instead.
        """
        if delivery.function == STARTUP:
            outcome = Outcome("The call has begun.", reply=self._greets)
        elif delivery.function == HANGUP:
            reason = end_reason(delivery.body, self._plan.app_spec.idle)
            await self.conversation.close(None if self.conversation.session.ending else reason)
            outcome = Outcome("", reply=False)
        else:
            if may_have_run and not self._predates_agent(delivery, carried):
                await self.conversation.drop_tasks()
            if may_have_run:
                outcome = Outcome(may_have_run)
            else:
                outcome = await self._call(delivery, carried, key, id)
            self._hidden.add_result(delivery, outcome.text)
        if self._farewell and self._host.has_handed_off and not self.conversation.session.ending:
            self._host.pending_actions.append({"user_input": HANDOFF_CUE})
        handed_off, self._host.has_handed_off = self._host.has_handed_off, False
        if handed_off:
            self._notes["handoff"] = [self.conversation.revision + 1, delivery.log.batch or None]
        actions, is_last = self._changes.actions(delivery, carried, handed_off), self._is_idle()
        # Extra text waits for a result that the model will read.
        is_read = not (delivery.is_overdue or WIPE in actions)
        if is_read and delivery.function not in (STARTUP, HANGUP):
            self.conversation.background.deliver()
            outcome = self._host.with_extra_text(outcome)
        if delivery.function == STARTUP and self._host.has_uninterruptible:
            actions[0]["set_global_data"][NO_BARGE_KEY] = True
        # The calls that overlap a handoff report it too, so they also wait for the farewell.
        farewell, self._farewell = self._farewell, self._farewell and not is_last
        if delivery.is_overdue and delivery.function != STARTUP:
            # This reply will not be sent, so speech and an ending wait for the next.
            reply: Reply = plain_reply(outcome) | {"action": actions}
        else:
            reply = self._host.reply(outcome, actions, farewell=farewell, last=is_last)
        if delivery.function == STARTUP and not outcome.reply:
            del reply["response"]["tool_prompt"]  # It would stay in the prompt for the whole call.
        self._notes["replied"] = self.conversation.revision + 1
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
        """Refuse the call if its name now means another tool than the model was shown."""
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
        # After a handoff, this name may mean another tool or another `self`. So a late call runs
        # only if the name stands for a single plain function.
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

    def snapshot(self) -> StoredCall:
        """The call as it stands, with any actions that no reply has taken yet."""
        unsent = {name: held for name in _UNSENT if (held := getattr(self._host, _UNSENT[name]))}
        if self._host.is_finishing_task:
            unsent["cut_short"] = True
        self._notes |= unsent
        state, (agent, offer, prompt) = self.conversation.dump(), self._changes.told
        for name in unsent:
            del self._notes[name]
        revision = self.conversation.revision
        return StoredCall(
            state, revision, agent, offer, self._claims, prompt, sealed_at=time.time()
        )
