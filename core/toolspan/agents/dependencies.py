"""The app's live objects. An async context manager is entered once on each event loop."""

import asyncio
import contextlib
import inspect
import logging
from collections.abc import Iterator, Mapping
from typing import Any

from toolspan.types.errors import DefinitionError

log = logging.getLogger("toolspan")


class Dependencies:
    """Gives out the dependencies, and closes them at shutdown."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self._is_factory = (
            hasattr(source, "__aenter__")
            if isinstance(source, type)
            else callable(source) and inspect.isasyncgenfunction(inspect.unwrap(source))
        )
        self._managed = self._is_factory or hasattr(type(source), "__aenter__")
        self._open: dict[asyncio.AbstractEventLoop, tuple[asyncio.Future[Any], asyncio.Task[None]]]
        self._open = {}
        self._was_entered = False

    async def get(self) -> Any:
        """The dependencies for the running loop."""
        if not self._managed:
            return self._source
        loop = asyncio.get_running_loop()
        if loop not in self._open:
            entered = loop.create_future()
            self._open[loop] = (entered, loop.create_task(self._hold(entered)))
        return await asyncio.shield(self._open[loop][0])

    async def close(self) -> None:
        """Close them on the running loop. A loop that shuts down does this by itself."""
        if held := self._open.get(asyncio.get_running_loop()):
            await asyncio.wait([held[0]])
            held[1].cancel()
            await asyncio.wait([held[1]])

    async def _hold(self, entered: asyncio.Future[Any]) -> None:
        """One task enters and exits, as task groups and cancel scopes demand."""
        try:
            async with self._source() if self._is_factory else self._source as value:
                self._was_entered = True
                entered.set_result(value)
                # Cancellation is the signal to close, so the manager sees a normal exit.
                with contextlib.suppress(asyncio.CancelledError):
                    await entered.get_loop().create_future()
        except Exception as error:
            if entered.done():
                log.exception("The dependencies raised while they were being closed")
            else:
                entered.set_exception(self._explained(error))
        finally:
            entered.cancel()
            del self._open[entered.get_loop()]

    def _explained(self, error: Exception) -> Exception:
        if self._is_factory or not self._was_entered:
            return error
        return DefinitionError(
            f"The dependencies cannot be entered a second time ({error!r}). Pass the function "
            "that makes the context manager, not its result."
        )


def named_parts(dependencies: Any) -> Iterator[tuple[str, Any]]:
    """The dependencies and their members, under the names that stored state knows them by."""
    if dependencies is None:
        return
    yield "dependencies", dependencies
    if isinstance(dependencies, Mapping):
        members = dependencies
    elif hasattr(dependencies, "_asdict"):
        members = dependencies._asdict()
    else:
        slots = [
            name for name in getattr(dependencies, "__slots__", ()) if hasattr(dependencies, name)
        ]
        members = getattr(dependencies, "__dict__", {}) | {
            n: getattr(dependencies, n) for n in slots
        }
    for name, member in list(members.items()):
        yield f"dependencies.{name}", member
