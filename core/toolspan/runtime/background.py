"""Tools that go on while the conversation does. Each result joins the history once."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from toolspan.context.context import Context
from toolspan.context.session import LiveSession
from toolspan.model.calls import new_call_id
from toolspan.runtime.history import History
from toolspan.runtime.work import Work
from toolspan.tools.results import CUT_SHORT, FINISHED, unknown_outcome
from toolspan.tools.timeouts import OVERRUN_SECONDS
from toolspan.tools.tool import Tool
from toolspan.types.actions import AddResult
from toolspan.types.calls import FunctionCall, Media, Outcome
from toolspan.types.errors import ToolError
from toolspan.types.events import ResultArrived
from toolspan.types.limits import MAX_BACKGROUND_CALLS, MAX_BACKGROUND_SECONDS

STARTED = (
    "The tool has started, and runs in the background. Its result will follow, so do not call it "
    "again. Go on with the conversation."
)
_ONLY_ONCE = "That call is listed again only to show its result, and it ran once. "
_TOO_MANY = f"The tool did not run: {MAX_BACKGROUND_CALLS} calls are running in the background."
_NO_HANDOFF = "The tool ran, but a tool in the background can neither hand off nor finish a task."
_KEY = "background"

Start = Callable[[Callable[[], object]], Coroutine[Any, Any, Outcome]]


@dataclass
class _Pending:
    """A call whose result has not joined the history. It is stored as a dict."""

    name: str
    arguments: str
    deadline: float
    """If there is no result by then, the process that ran it has died."""
    idempotency_key: str | None = None
    text: str | None = None
    is_error: bool = False
    is_unknown: bool = True
    error_id: str | None = None
    reply: bool = True
    media: list[tuple[Any, ...]] = field(default_factory=list)


class BackgroundCalls:
    """Runs a conversation's background tools, and calls `on_result` when one has finished."""

    def __init__(self, session: LiveSession, history: History, work: Work) -> None:
        self._session, self._history, self._work = session, history, work
        self._running: dict[str, asyncio.Task[None]] = {}
        self.is_report_owed = False
        """Whether results have joined the history, but the caller cut off their report."""
        self.on_result: Callable[[], object] = lambda: None

    @property
    def _pending(self) -> dict[str, dict[str, Any]]:
        """By the id that each result will have in the history."""
        return self._session.adapter_data.get(_KEY, {})  # type: ignore[no-any-return]

    @property
    def is_running(self) -> bool:
        """Whether this process is running one."""
        return bool(self._running)

    @property
    def is_pending(self) -> bool:
        """Whether any has a result still to join the history, wherever it runs."""
        return bool(self._pending)

    @property
    def has_news(self) -> bool:
        """Whether a result waits that the caller should hear of."""
        return self.is_report_owed or any(
            each["text"] is not None and each["reply"] for each in self._pending.values()
        )

    async def run(self, tool: Tool, ctx: Context, start: Start) -> Outcome:
        """Wait only until the tool begins. A call that is refused has its outcome at once."""
        begun: asyncio.Future[None] = asyncio.get_running_loop().create_future()

        def begin() -> None:
            if not begun.done():  # Middleware may try again.
                id = self._record(tool, ctx)
                self._running[id] = self._work.spawn(self._finish(id, tool, running), tool.timeout)
                self._session.watch(self._running[id], self._session.overrunning)
                begun.set_result(None)

        running = self._work.spawn(start(begin), tool.timeout)
        either: list[asyncio.Future[Any]] = [running, begun]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        return Outcome(STARTED, in_background=True) if begun.done() else running.result()

    def _record(self, tool: Tool, ctx: Context) -> str:
        if sum(each["text"] is None for each in self._pending.values()) >= MAX_BACKGROUND_CALLS:
            raise ToolError(_TOO_MANY)
        seconds = (tool.timeout or MAX_BACKGROUND_SECONDS) + OVERRUN_SECONDS
        return self._add(ctx.function_call, time.time() + seconds, ctx.idempotency_key)

    def _add(self, call: FunctionCall, deadline: float, key: str | None = None) -> str:
        id, pending = new_call_id(), _Pending(call.name, call.argument_text(), deadline, key)
        self._session.adapter_data.setdefault(_KEY, {})[id] = asdict(pending)
        return id

    async def _finish(self, id: str, tool: Tool, running: asyncio.Task[Outcome]) -> None:
        await asyncio.wait([running], timeout=None if tool.timeout else MAX_BACKGROUND_SECONDS)
        if running.cancel():
            outcome = unknown_outcome(tool.name, read_only=tool.read_only)
        elif running.cancelled():
            outcome = Outcome(CUT_SHORT, is_unknown=True)
        elif (outcome := running.result()).handoff:
            outcome = Outcome(_NO_HANDOFF, is_error=True)
        del self._running[id]
        self._set_result(id, outcome)

    def add_result(self, call: FunctionCall, outcome: Outcome) -> None:
        """Have an ordinary call's result join the history again, as a background result does."""
        if self._session.host.can_add_result:
            repeated = replace(outcome, text=_ONLY_ONCE + outcome.text)
            self._set_result(self._add(call, deadline=0.0), repeated)

    def _set_result(self, id: str, outcome: Outcome) -> None:
        self._pending[id].update(
            text=outcome.text,
            is_error=outcome.is_error,
            is_unknown=outcome.is_unknown,
            error_id=outcome.error_id,
            reply=outcome.reply,
            media=list(map(tuple, outcome.media)),
        )
        self.on_result()

    async def until_finished(self) -> None:
        """Wait for those that this process is running."""
        while self._running:
            await asyncio.wait(self._running.values())

    def give_up_on_others(self) -> None:
        """For a host that knows that no other process is running one: stop waiting for those."""
        for id in self._pending.keys() - self._running.keys():
            self._pending[id]["deadline"] = 0.0

    def deliver(self) -> None:
        """Add the results so far to the history. No batch may be open there."""
        session, now = self._session, time.time()
        self.is_report_owed = False
        for id, stored in list(self._pending.items()):
            pending = _Pending(**stored)
            if pending.text is None and (id in self._running or now < pending.deadline):
                continue
            del self._pending[id]
            text = FINISHED + (CUT_SHORT if pending.text is None else pending.text or "It is done.")
            media = [Media(*each) for each in pending.media]
            call = FunctionCall(id, pending.name, pending.arguments)
            outcome = Outcome(text, pending.is_error, pending.reply, media=media)
            outcome.is_unknown, outcome.error_id = pending.is_unknown, pending.error_id
            self._history.set_result(self._history.add_call(call), outcome)
            self._history.close_batch()
            session.host.perform(AddResult(call, outcome, pending.idempotency_key))
            if session.emit:
                session.emit(ResultArrived(call, outcome))
