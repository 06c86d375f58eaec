"""Records which requests have been started, and the answer that each was given.

A reply is the dictionary that a webhook returns, and an answer is a reply as JSON text.
"""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable, Iterable

from toolspan import Outcome
from toolspan.adapter import Store, StoreError
from toolspan_signalwire.delivery import Delivery
from toolspan_signalwire.host import Reply, plain_reply
from toolspan_signalwire.protocol import ANSWER_KEY
from toolspan_signalwire.settings import SignalWireSettings

log = logging.getLogger("toolspan")

ANSWER_SECONDS = 900.0  # SignalWire's four attempts take at most ten minutes.
LOCK_SHARE = 0.9  # Of the deadline, so that there is time left to say that nothing ran.
OUTAGE_ATTEMPTS = 60  # For work that no caller waits for. They are a second apart.

Values = dict[str, tuple[str, float]]
Run = Callable[[str], Awaitable[str]]


def plain_answer(text: str) -> str:
    """An answer with no actions, as JSON."""
    return json.dumps(plain_reply(Outcome(text)))


NO_ANSWER = (
    "The tool has not answered, so its outcome is unknown: it may have taken effect. Do not "
    "repeat it without checking."
)
RESTARTED = (
    "The service has restarted, so the outcome of this call is unknown: it did not run now, but it "
    "may have taken effect just before. Do not repeat it without checking."
)
OUTCOME_UNKNOWN = plain_answer(NO_ANSWER)
STORE_DOWN = plain_answer(
    "The service is not available just now, so the tool did not run this time. If this request "
    "was sent before, it may have taken effect then. Do not repeat it without checking."
)
_RAN_ONCE = "If you made this same call more than once just now, it ran only once."


def add_line(reply: Reply, line: str, part: str = "tool_result") -> Reply:
    """The reply, with one more line at the end of its text, or of that part if it has two."""
    if isinstance(response := reply["response"], str):
        return reply | {"response": f"{response}\n{line}".lstrip()}
    return reply | {"response": response | {part: f"{response[part]}\n{line}".lstrip()}}


def repeated_answer(delivery: Delivery, answer: str) -> str:
    """The first delivery's answer, with a note if this may be a second, identical call."""
    if answer == OUTCOME_UNKNOWN or not delivery.is_identity_ambiguous:
        return answer
    return json.dumps(add_line(json.loads(answer), _RAN_ONCE, "tool_prompt"))


def with_new_marker(answer: str, marker: str) -> str:
    """Make an answer that has no state change a marker in `global_data`.

    Otherwise the model's next identical call would have the same key, and pass for a redelivery.
    """
    reply, change = json.loads(answer), {ANSWER_KEY: marker}
    return json.dumps(reply | {"action": [{"set_global_data": change}, {"set_meta_data": change}]})


class Answers:
    """A request is marked before it runs. The mark lasts as long as its call, unlike the answer."""

    def __init__(self, store: Store, name: str, settings: SignalWireSettings) -> None:
        self.store, self.settings, self.prefix = store, settings, f"signalwire:{name}:"
        self._running: set[asyncio.Task[str]] = set()

    def names(self, key: str) -> tuple[str, str]:
        """Where a request's mark and its answer are stored."""
        return self.prefix + key, f"{self.prefix}{key}:answer"

    def answered(self, key: str, answer: str) -> Values:
        """What to store for a request that has run."""
        return {self.names(key)[1]: (answer, ANSWER_SECONDS)}

    async def earlier(self, key: str) -> str | None:
        """What a redelivery is told, or None if the request was never started."""
        mark, answer = self.names(key)
        return await self.store.get(answer) or await self.store.get(mark)

    async def keep(self, key: str, answer: str) -> None:
        """Store an answer if the store is up. Otherwise the mark answers a redelivery."""
        try:
            await self.store.set(self.names(key)[1], answer, ANSWER_SECONDS)
        except StoreError as error:
            log.error("An answer was not stored. %s", error)

    async def once(
        self, keys: Iterable[str], run: Run, repeat: Callable[[str], str] = lambda answer: answer
    ) -> str:
        """Run work that needs no stored conversation, under the first key that is not marked.

        If all of them are, the answer is what `repeat` makes of the earlier one.
        The work goes on even if nobody waits. `StoreError` means that it did not run this time.
        """
        self._running.add(task := asyncio.create_task(self._once(keys, run, repeat)))
        task.add_done_callback(self._running.discard)
        return await asyncio.shield(task)

    async def _once(self, keys: Iterable[str], run: Run, repeat: Callable[[str], str]) -> str:
        for key in keys:
            try:
                if (answer := await self._run_if_new(key, run)) is not None:
                    return answer
            except StoreError:  # Busy or failed, a mark shows that an earlier delivery started.
                if not await self.earlier(key):
                    raise
        return repeat(await self.earlier(key) or OUTCOME_UNKNOWN)

    async def _run_if_new(self, key: str, run: Run) -> str | None:
        mark, settings = self.names(key)[0], self.settings
        async with self.store.lock(mark, settings.deadline * LOCK_SHARE):
            if not await self.store.set_if(
                {mark: None}, {mark: (OUTCOME_UNKNOWN, settings.max_call_seconds)}
            ):
                return None
            await self.keep(key, answer := await run(key))
            return answer
