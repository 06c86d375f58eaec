import asyncio

import pytest

from toolspan import ConfigError
from toolspan.adapter.serving import MemoryStore, open_store


async def kept(store, keys):
    return "".join([key for key in keys if await store.get(key) is not None])


async def test_past_the_count_the_oldest_write_goes():
    store = MemoryStore(max_entries=3)
    for key in "abcad":
        await store.set(key, "value", 60)
    assert await kept(store, "abcd") == "acd"


async def test_past_the_size_the_oldest_writes_go():
    store = MemoryStore(max_characters=10)
    for key, value in [("a", "123"), ("b", "123"), ("c", "123"), ("d", "1234567")]:
        await store.set(key, value, 60)
    assert await kept(store, "abcd") == "cd"


async def test_a_rewritten_value_counts_once():
    store = MemoryStore(max_characters=10)
    for key in "abbbbb":
        await store.set(key, "12345", 60)
    assert await kept(store, "ab") == "ab"


async def test_expired_values_and_used_locks_are_let_go():
    store = MemoryStore()
    await store.set("d", "outlives the others", 60)
    for key in "abc":
        async with store.lock(key, 0):
            await store.set(key, "value", 0.01)
    await asyncio.sleep(0.03)
    await store.set("d", "value", 60)
    assert (list(store._values), store._waiting) == (["d"], {})


def test_several_workers_are_refused():
    with pytest.raises(ConfigError, match="shared store"):
        open_store(None, workers=2)


def test_an_unknown_scheme_is_refused_without_showing_the_url():
    with pytest.raises(ConfigError, match="redis://") as refusal:
        open_store("memcached://:hunter2@127.0.0.1")
    assert "hunter2" not in str(refusal.value)
