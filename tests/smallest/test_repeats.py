"""An exported call runs once, though an interruption cancels the loop that waits for it."""

import asyncio
from types import SimpleNamespace

import pytest

from toolspan import RunContext, export_tools
from toolspan.testing.conformance.rig import eventually

pytest.importorskip("smallestai")

from smallestai.atoms.crew.clients.types import ToolCall


def charging(amount, id="call_0"):
    return ToolCall(id, "charge", f'{{"amount": {amount}}}')


@pytest.fixture
def till():
    """A charge of 9 waits for `release`."""
    keys, release = [], asyncio.Event()

    async def charge(ctx: RunContext, amount: int) -> str:
        keys.append(ctx.idempotency_key)
        receipt = f"Receipt {len(keys)}."
        if amount == 9:
            await release.wait()
        return receipt

    registry = export_tools([charge], "smallest")

    async def execute(*calls):
        return [each.content for each in await registry.execute(list(calls), parallel=False)]

    async def interrupted(*calls):
        turn = asyncio.create_task(execute(*calls))
        await eventually(lambda: len(keys) == len(calls))
        turn.cancel()
        await asyncio.wait([turn])

    return SimpleNamespace(keys=keys, release=release, execute=execute, interrupted=interrupted)


async def test_a_retry_gets_every_result_of_the_lost_batch(till):
    await till.interrupted(charging(5), charging(9, "call_1"))
    retry = asyncio.create_task(till.execute(charging(5), charging(9, "call_1")))
    await asyncio.sleep(0.01)
    till.release.set()
    assert (await retry, len(till.keys)) == (["Receipt 1.", "Receipt 2."], 2)


@pytest.mark.parametrize("id", ["call_0", "another"])
async def test_a_model_that_asks_again_later_is_told_that_it_ran(till, id):
    await till.interrupted(charging(9))
    till.release.set()
    assert await till.execute(charging(5)) == ["Receipt 2."]
    repeat, new = await till.execute(charging(9, id), charging(9, "second"))
    assert repeat.startswith("This ran earlier")
    assert (repeat.endswith("Receipt 1."), new) == (True, "Receipt 3.")


async def test_the_same_call_passed_twice_runs_once(till):
    call = charging(5)
    assert await till.execute(call) == await till.execute(call) == ["Receipt 1."]


async def test_a_provider_may_use_an_id_again_for_a_new_call(till):
    assert await till.execute(charging(5), charging(5)) == ["Receipt 1.", "Receipt 2."]
    assert await till.execute(charging(5)) == ["Receipt 3."]
    assert len(set(till.keys)) == 3
