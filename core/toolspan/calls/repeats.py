"""Runs an exported call once, in a loop that the user wrote and an interruption may cancel.

Such a loop loses the results of the batch that it was waiting for. It then retries, or the model
asks again under a new id. An id alone cannot tell a repeat, since some providers number their
calls from zero in each reply. So a call is a repeat if the same tool and arguments have a result
that nobody has read, or if it is the very object that the last batch held.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from toolspan.calls.exported import start_to_finish
from toolspan.types.calls import FunctionCall, Outcome

_RAN_EARLIER = "This ran earlier, during an interruption, and did not run again. Its result was: "

Start = Callable[[], Coroutine[Any, Any, Outcome]]


@dataclass(eq=False)
class _Run:
    call: FunctionCall
    sent: object
    outcome: asyncio.Future[Outcome]
    is_dated: bool = False
    """Another batch has finished since, so the result may no longer hold."""


class Repeats:
    """What one conversation must remember of its calls."""

    def __init__(self) -> None:
        self._unread: list[_Run] = []
        self._last_batch: list[_Run] = []

    @contextmanager
    def batch(self) -> Iterator[Callable[[FunctionCall, object, Start], Awaitable[Outcome]]]:
        """Gives `run(call, sent, start)`, where `sent` is the host's own object for the call.

        The results count as read only if the block ends without an exception.
        """
        earlier, taken = [*self._unread, *self._last_batch], []

        async def run(call: FunctionCall, sent: object, start: Start) -> Outcome:
            first = next((each for each in earlier if self._is_repeat(each, call, sent)), None)
            if first is None:
                first = _Run(call, sent, start_to_finish(start()))
                self._unread.append(first)
            else:
                earlier.remove(first)  # A second such call in this batch is a new one.
            taken.append(first)
            is_plain = first.call.id == call.id and not first.is_dated
            outcome = await asyncio.shield(first.outcome)
            return outcome if is_plain else replace(outcome, text=_RAN_EARLIER + outcome.text)

        yield run
        self._last_batch = taken
        self._unread = [each for each in self._unread if each not in taken]
        for each in self._unread:
            each.is_dated = True

    def _is_repeat(self, run: _Run, call: FunctionCall, sent: object) -> bool:
        return (
            (run.sent is sent or run in self._unread)
            and run.call.name == call.name
            and run.call.parsed_arguments() == call.parsed_arguments()
        )
