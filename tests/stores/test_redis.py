"""What only a shared store has to face: other processes, and a server that fails."""

import asyncio
import signal
import subprocess
import sys
import time
import traceback
from uuid import uuid4

import pytest

pytest.importorskip("redis")

from toolspan import ConfigError
from toolspan.adapter import StoreBusyError, StoreError
from toolspan.adapter.serving import open_store
from toolspan_redis.store import RedisStore

PASSWORD = uuid4().hex
HOLDER = """
import asyncio, sys
from toolspan_redis.store import RedisStore

async def main():
    async with RedisStore(sys.argv[1], lease=2).lock("killed", 0):
        print("held", flush=True)
        await asyncio.sleep(100)

asyncio.run(main())
"""


@pytest.fixture
def own_redis(redis_url, start_server, free_port):
    """The URL of a Redis that a test may break, and the function that starts it."""
    port = free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    return f"redis://:{PASSWORD}@127.0.0.1:{port}/0", lambda: start_server(
        [*command, "--requirepass", PASSWORD], port, stdout=subprocess.DEVNULL
    )


async def take(store, key, wait=0):
    async with store.lock(key, wait):
        return True


def shown(raised):
    return "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize("scheme", ["redis", "rediss"])
def test_its_urls_serve_several_workers_and_opening_does_not_connect(scheme, free_port):
    assert isinstance(open_store(f"{scheme}://127.0.0.1:{free_port()}/0", workers=2), RedisStore)


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.delitem(sys.modules, "toolspan_redis.store")
    monkeypatch.setitem(sys.modules, "redis", None)
    with pytest.raises(ConfigError, match=r"pip install .*\[redis\]"):
        open_store("redis://127.0.0.1")


def test_a_malformed_url_is_refused_without_its_password():
    with pytest.raises(ConfigError, match="percent-encoded") as raised:
        open_store(f"redis://:{PASSWORD}/more@127.0.0.1")
    assert PASSWORD not in shown(raised)


async def test_replicas_lose_no_write(redis_url):
    async def increment(store):
        async with store.lock("count", 60):
            await store.set("count", str(int(await store.get("count") or 0) + 1), 60)

    replicas = [RedisStore(redis_url) for _ in range(3)]
    await asyncio.gather(*map(increment, replicas * 15))
    assert await replicas[0].get("count") == "45"


async def test_a_lock_outlasts_its_lease_even_if_the_holder_blocks_its_loop(redis_url):
    async with RedisStore(redis_url, lease=2).lock("slow", 0):
        time.sleep(2.5)
        with pytest.raises(StoreBusyError, match="still busy"):
            await take(RedisStore(redis_url), "slow")
    assert await take(RedisStore(redis_url), "slow")


async def test_a_killed_holder_frees_its_lock(redis_url):
    store = RedisStore(redis_url)
    with subprocess.Popen([sys.executable, "-c", HOLDER, redis_url], stdout=subprocess.PIPE) as it:
        try:
            assert it.stdout.readline() == b"held\n"
            with pytest.raises(StoreBusyError, match="still busy"):
                await take(store, "killed")
        finally:
            it.kill()
    assert await take(store, "killed", wait=30)


async def test_every_use_fails_while_redis_is_down_and_works_once_it_is_back(own_redis):
    url, start = own_redis
    store, server = open_store(url), start()
    await store.set("key", "before", 60)
    server.kill()
    server.wait()
    for use in (store.get("key"), store.set("key", "during", 60), take(store, "key", wait=600)):
        with pytest.raises(StoreError, match="ConnectionError") as raised:
            await use
        assert PASSWORD not in shown(raised)
    start()
    await store.set("key", "after", 60)
    assert await store.get("key") == "after"
    assert await take(store, "key")


async def test_a_restart_between_two_uses_goes_unnoticed(own_redis):
    url, start = own_redis
    store, server = open_store(url), start()
    await store.set("key", "before", 60)
    server.kill()
    server.wait()
    start()
    assert await take(store, "key")


async def test_a_frozen_redis_times_out(own_redis):
    url, start = own_redis
    server = start()
    server.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(StoreError, match="TimeoutError"):
            await RedisStore(url, timeout=0.1).get("key")
    finally:
        server.send_signal(signal.SIGCONT)


async def test_a_wrong_password_is_named_but_not_shown(own_redis):
    url, start = own_redis
    start()
    with pytest.raises(StoreError, match="AuthenticationError") as raised:
        await open_store(url.replace("@", "0@")).get("key")
    assert PASSWORD not in shown(raised)


async def test_work_that_finished_does_not_fail_because_its_lock_cannot_be_released(own_redis):
    url, start = own_redis
    store, server = open_store(url), start()

    async def work():
        async with store.lock("key", 0):
            server.kill()
            server.wait()
            return "charged"

    assert await work() == "charged"


async def test_a_holder_that_lost_its_lease_does_not_free_the_next_one(own_redis):
    url, start = own_redis
    server = start()
    first, second = RedisStore(url, lease=600).lock("key", 0), RedisStore(url).lock("key", 0)
    await first.__aenter__()
    server.kill()
    server.wait()
    start()
    async with second:
        await first.__aexit__(None, None, None)
        with pytest.raises(StoreBusyError, match="still busy"):
            await take(RedisStore(url), "key")


async def test_a_holder_cannot_write_while_another_has_taken_its_lock(redis_url):
    stale, other, key = RedisStore(redis_url, lease=600), RedisStore(redis_url), uuid4().hex
    async with stale.lock(key, 0):
        assert await stale.set_if({key: None}, {key: ("first", 60)})
        await other._send("DEL", f"toolspan:lock:{key}")  # As when its lease runs out.
        async with other.lock(key, 0):
            assert not await stale.set_if({key: "first"}, {key: ("stale", 60)})
            assert await other.set_if({key: "first"}, {key: ("second", 60)})


async def test_a_set_if_that_is_sent_twice_still_reports_success(redis_url):
    class Resending(RedisStore):
        async def _execute(self, *command):
            await super()._execute(*command)
            return await super()._execute(*command)

    key = uuid4().hex
    assert await Resending(redis_url).set_if({key: None}, {key: ("taken", 60)})
