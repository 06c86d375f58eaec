"""Expiring values and leased locks on Redis.

All traffic runs on one background event loop. So any loop or thread may use a store, and a
holder that blocks its own loop does not lose its lease.
"""

import asyncio
import logging
import math
import os
import secrets
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import cache
from typing import Any

from redis import exceptions
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from toolspan import ConfigError
from toolspan.adapter import StoreBusyError, StoreError
from toolspan.adapter.helpers import background_loop
from toolspan.adapter.serving import MemoryStore

log = logging.getLogger("toolspan")

_POLL_SECONDS = 0.01
# Takes the lock or extends it. Like every command here, it is safe to send twice.
_ACQUIRE = """
if (redis.call('GET', KEYS[1]) or ARGV[1]) ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return 1
"""
_RELEASE = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end"
# Writes only if each expected value matches, and nobody has taken a lock that we hold on its key.
# The receipt lets a command that is sent again report what it did the first time.
# KEYS: the receipt, the locks, the expected keys, and the keys to write.
# ARGV: the receipt, the number of locks, the number of expected keys, the receipt's ttl, the
# locks' tokens, the expected values ('' if absent, else '=' + value), then value and ttl pairs.
_SET_IF = """
local locks, expected = 1 + ARGV[2], 1 + ARGV[2] + ARGV[3]
if redis.call('GET', KEYS[1]) == ARGV[1] then return 1 end
for i = 2, expected do
    local found, wanted = redis.call('GET', KEYS[i]), ARGV[i + 3]
    if i <= locks then found = found or wanted else found = found and '=' .. found or '' end
    if found ~= wanted then return 0 end
end
for i = expected + 1, #KEYS do
    local at = 2 * i - expected + 2
    redis.call('SET', KEYS[i], ARGV[at], 'PX', ARGV[at + 1])
end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[4])
return 1
"""


class RedisStore:
    """The `Store` that replicas share. It connects on first use.

    Args:
        url: A `redis://` or `rediss://` URL, with any of redis-py's query options.
        lease: Seconds that a lock outlives a holder that was killed.
        timeout: Seconds that one command may take, connecting included.
    """

    shared = True

    def __init__(self, url: str, *, lease: float = 5.0, timeout: float = 2.0) -> None:
        try:
            _client(url, os.getpid())
        except ValueError:  # Its message can quote part of the password.
            raise ConfigError(
                "The Redis URL is not valid. Use redis://:password@host:port/0, with the "
                "password percent-encoded."
            ) from None
        self._url, self._lease, self._timeout = url, lease, timeout
        self._local = MemoryStore()
        self._tokens: dict[str, str] = {}  # Of the locks that are held, by key.

    async def get(self, key: str) -> str | None:
        value: str | None = await self._send("GET", f"toolspan:value:{key}")
        return value

    async def set(self, key: str, value: str, ttl: float) -> None:
        await self._send("SET", f"toolspan:value:{key}", value, "PX", _milliseconds(ttl))

    async def set_if(
        self, expected: Mapping[str, str | None], values: Mapping[str, tuple[str, float]]
    ) -> bool:
        receipt = secrets.token_hex(16)
        held = {key: token for key in expected if (token := self._tokens.get(key))}
        keys = [f"toolspan:receipt:{receipt}", *(f"toolspan:lock:{key}" for key in held)]
        keys += [f"toolspan:value:{key}" for key in (*expected, *values)]
        arguments = [receipt, len(held), len(expected), _milliseconds(self._timeout)]
        arguments += held.values()
        arguments += ["" if value is None else f"={value}" for value in expected.values()]
        for value, ttl in values.values():
            arguments += [value, _milliseconds(ttl)]
        return bool(await self._send("EVAL", _SET_IF, len(keys), *keys, *arguments))

    async def delete(self, *keys: str) -> None:
        if keys:
            await self._send("DEL", *(f"toolspan:value:{key}" for key in keys))

    @asynccontextmanager
    async def lock(self, key: str, wait: float) -> AsyncIterator[None]:
        deadline = time.monotonic() + wait
        name, token = f"toolspan:lock:{key}", secrets.token_hex(16)
        async with self._local.lock(key, wait):  # Queue here, so that only one waiter polls Redis.
            while not await self._send(*self._acquire_command(name, token)):
                if time.monotonic() >= deadline:
                    raise StoreBusyError(f"The conversation was still busy after {wait:g} s.")
                await asyncio.sleep(_POLL_SECONDS)
            released = asyncio.Event()
            loop = background_loop("redis")
            renewing = asyncio.run_coroutine_threadsafe(
                self._renew_until_released(name, token, released), loop
            )
            self._tokens[key] = token
            try:
                yield
            finally:
                del self._tokens[key]
                loop.call_soon_threadsafe(released.set)
                await asyncio.shield(asyncio.wrap_future(renewing))

    def _acquire_command(self, name: str, token: str) -> tuple[str | int, ...]:
        return "EVAL", _ACQUIRE, 1, name, token, _milliseconds(self._lease)

    async def _renew_until_released(self, name: str, token: str, released: asyncio.Event) -> None:
        """Renew the lease, then give it up. It never raises, as the holder's tool may have run."""
        while not await _set_within(released, self._lease / 5):
            with suppress(StoreError):
                if not await self._execute(*self._acquire_command(name, token)):
                    log.error("A lock's lease ran out while it was held, and another has taken it.")
                    return
        with suppress(StoreError):
            await self._execute("EVAL", _RELEASE, 1, name, token)

    async def _send(self, *command: Any) -> Any:
        return await asyncio.wrap_future(
            asyncio.run_coroutine_threadsafe(self._execute(*command), background_loop("redis"))
        )

    async def _execute(self, *command: Any) -> Any:
        client: Any = _client(self._url, os.getpid())
        try:
            async with asyncio.timeout(self._timeout):
                return await client.execute_command(*command)
        except Exception as error:  # Only the kind is shown: a message can quote the URL.
            raise StoreError(f"The Redis store failed ({type(error).__name__}).") from None


async def _set_within(event: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


def _milliseconds(seconds: float) -> int:
    return max(1, math.ceil(seconds * 1000))


@cache
def _client(url: str, pid: int) -> Redis:
    """By process id, because a forked worker must not use its parent's sockets."""
    pool = BlockingConnectionPool.from_url(
        url,
        decode_responses=True,
        encoding_errors="surrogatepass",
        # One more try replaces a pooled connection that Redis has closed.
        retry=Retry(NoBackoff(), 1, supported_errors=(exceptions.ConnectionError,)),
    )
    return Redis(connection_pool=pool)
