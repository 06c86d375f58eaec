"""What every store must do, on the one in memory and on a real Redis."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from uuid import uuid4

import pytest

from toolspan.adapter import StoreBusyError
from toolspan.adapter.serving import open_store


@pytest.fixture(params=["memory", "redis"])
def store(request):
    return open_store(request.getfixturevalue("redis_url") if request.param == "redis" else None)


@pytest.fixture
def key():
    return uuid4().hex


async def increment(store, key):
    async with store.lock(key, 60):
        count = int(await store.get(key) or 0)
        await asyncio.sleep(0)
        await store.set(key, str(count + 1), 60)


async def test_a_missing_key_is_none(store, key):
    assert await store.get(key) is None


@pytest.mark.parametrize(
    "value", ["", "007", "żółw 🐢\n\0", "\ud83d", "x" * 2**20], ids=lambda value: len(value)
)
async def test_the_latest_value_comes_back_exactly(store, key, value):
    await store.set(key, "earlier", 60)
    await store.set(key, value, 60)
    assert await store.get(key) == value


async def test_a_value_expires_unless_it_is_written_again(store, key):
    await store.set(key, "brief", 0.0001)
    await store.set(f"{key}2", "brief", 0.02)
    await store.set(f"{key}2", "lasting", 60)
    await asyncio.sleep(0.05)
    assert (await store.get(key), await store.get(f"{key}2")) == (None, "lasting")


async def test_deleting_takes_any_number_of_keys_and_spares_the_rest(store, key):
    for each in "abc":
        await store.set(key + each, each, 60)
    await store.delete()
    await store.delete(key + "a", key + "missing", key + "c")
    assert [await store.get(key + each) for each in "abc"] == [None, "b", None]


async def test_set_if_writes_all_or_nothing(store, key):
    other, values = f"{key}2", {key: ("żółw", 60), f"{key}3": ("brief", 0.0001)}
    await store.set(key, "", 60)
    for expected in ({key: None}, {key: "old"}, {key: "", other: ""}):
        assert not await store.set_if(expected, values)
    assert await store.get(key) == ""
    assert await store.set_if({key: "", other: None}, values)
    await asyncio.sleep(0.01)
    assert [await store.get(each) for each in values] == ["żółw", None]


async def test_only_one_of_many_equal_set_ifs_succeeds(store, key):
    attempts = [store.set_if({key: None}, {key: ("taken", 60)}) for _ in range(20)]
    assert sum(await asyncio.gather(*attempts)) == 1


async def test_overlapping_writers_lose_nothing(store, key):
    await asyncio.gather(*(increment(store, key) for _ in range(50)))
    assert await store.get(key) == "50"


def test_writers_on_several_threads_and_loops_lose_nothing(store, key):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: asyncio.run(increment(store, key)), range(40)))
    assert asyncio.run(store.get(key)) == "40"


async def test_many_keys_are_held_at_once(store, key):
    everyone = asyncio.Barrier(200)

    async def hold(number):
        async with store.lock(f"{key}{number}", 0):
            return await everyone.wait()

    assert sorted(await asyncio.gather(*map(hold, range(200)))) == list(range(200))


async def test_giving_up_leaves_the_lock_with_its_holder(store, key):
    async with store.lock(key, 1):
        for _ in range(2):
            with pytest.raises(StoreBusyError, match="still busy"):
                async with store.lock(key, 0.02):
                    pass


async def test_an_error_passes_through_and_frees_the_lock(store, key):
    with pytest.raises(KeyError):
        async with store.lock(key, 0):
            raise KeyError
    async with store.lock(key, 0):
        pass


async def test_cancelling_a_holder_and_a_waiter_frees_the_lock(store, key):
    held = asyncio.Event()

    async def hold():
        async with store.lock(key, 60):
            held.set()
            await asyncio.Future()

    holder, waiter = asyncio.create_task(hold()), asyncio.create_task(hold())
    await held.wait()
    waiter.cancel()
    holder.cancel()
    await asyncio.wait([holder, waiter])
    async with store.lock(key, 0):
        assert holder.cancelled()


async def test_another_task_may_release(store, key):
    stack = AsyncExitStack()
    await asyncio.create_task(stack.enter_async_context(store.lock(key, 0)))
    waiter = asyncio.create_task(increment(store, key))
    await asyncio.create_task(stack.aclose())
    await waiter
    assert await store.get(key) == "1"
