"""Crossing between the event loop and the threads that sync code runs in."""

import asyncio
import contextvars
import inspect
import logging
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine, Generator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any, TypeVar

log = logging.getLogger("toolspan")

T = TypeVar("T")

MAX_THREADS = 256  # Sync tools mostly wait, so asyncio's pool of a few per core is too small.


class Done:
    """An awaitable that is already finished, and that nobody has to await."""

    def __await__(self) -> Generator[Any, None, None]:
        yield from ()


DONE = Done()


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="toolspan")


def background_loop(name: str) -> asyncio.AbstractEventLoop:
    """This process's event loop of that name. It runs in a thread of its own until exit."""
    with _starting:
        return _background_loop(name)


@cache
def _background_loop(name: str) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=f"toolspan-{name}", daemon=True).start()
    return loop


_starting = threading.Lock()

if hasattr(os, "register_at_fork"):  # A forked child inherits these objects but not their threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)
    os.register_at_fork(after_in_child=_background_loop.cache_clear)


def running_loop() -> asyncio.AbstractEventLoop | None:
    """This thread's running loop, if it has one."""
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def run_sync(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine for sync code, on one long-lived loop that dependencies can belong to."""
    loop = background_loop("loop")
    if running_loop() is loop:
        coroutine.close()
        raise RuntimeError("A sync run cannot start inside an async tool. Use the async API.")
    return asyncio.run_coroutine_threadsafe(coroutine, loop).result()


class Unwind(BaseException):
    """Raised by toolspan to unwind through middleware. It is never reported as a failure."""


def is_cancellation(error: BaseException) -> bool:
    """Whether the running task is being stopped, as opposed to users' code having raised this."""
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup(Unwind) is not None
    if isinstance(error, asyncio.CancelledError | GeneratorExit):
        task = asyncio.current_task() if running_loop() else None
        return task is None or task.cancelling() > 0
    return isinstance(error, Unwind)


class _Contained:
    """Turns what would stop a task, the loop or the process into an ordinary exception."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # A future cannot carry StopIteration, and would never finish.
        if error is None or (isinstance(error, Exception) and not isinstance(error, StopIteration)):
            return
        if not (running_loop() and is_cancellation(error)):
            raise RuntimeError(f"The app's code raised {type(error).__name__}.") from error


contained = _Contained()


def _call_in_thread(function: Callable[[], Any]) -> Any:
    with contained:
        value = function()
        return _joined(list(value)) if inspect.isgenerator(value) else value


def _joined(pieces: list[Any]) -> Any:
    """All that a generator yielded: one text if it was all text, or else the list."""
    return "".join(pieces) if pieces and all(isinstance(each, str) for each in pieces) else pieces


async def in_thread(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a sync function off the loop. It may give an awaitable, or a generator of any kind."""
    value = await asyncio.get_running_loop().run_in_executor(
        _pool(), contextvars.copy_context().run, _call_in_thread, partial(function, *args, **kwargs)
    )
    if inspect.isasyncgen(value):
        return _joined([piece async for piece in value])
    return await value if inspect.isawaitable(value) else value


def is_async(function: Callable[..., Any]) -> bool:
    """Whether a function, partial or callable object is defined with `async def`."""
    while isinstance(function, partial):
        function = function.func
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )


def call_hook(hook: Callable[..., Any], *args: Any) -> Awaitable[Any]:
    """Call a user's sync or async function without blocking the loop."""
    return hook(*args) if is_async(hook) else in_thread(hook, *args)


def on_loop(loop: asyncio.AbstractEventLoop | None, action: Callable[[], T]) -> T:
    """Do something quick on the loop, from any thread."""
    if loop is None or running_loop() is loop:
        return action()

    async def act() -> T:
        return action()

    return asyncio.run_coroutine_threadsafe(act(), loop).result()


def wait_on(
    loop: asyncio.AbstractEventLoop | None, waiting: Coroutine[Any, Any, None]
) -> Awaitable[None]:
    """Give async code something to await. Block sync code, which cannot."""
    if running_loop() is not None:
        return waiting
    if loop is None:
        run_sync(waiting)
    else:
        asyncio.run_coroutine_threadsafe(waiting, loop).result()
    return DONE


def watch(work: asyncio.Future[Any], group: set[asyncio.Future[Any]]) -> asyncio.Future[Any]:
    """Hold on to work that nobody may await, and log it if it fails."""

    def finished(_: object) -> None:
        group.discard(work)
        if not work.cancelled() and (error := work.exception()):
            # Work that waited for other work fails with the same error.
            if not vars(error).get("_is_logged"):
                log.error("Background work of a conversation failed", exc_info=error)
            vars(error)["_is_logged"] = True

    group.add(work)
    work.add_done_callback(finished)
    return work
