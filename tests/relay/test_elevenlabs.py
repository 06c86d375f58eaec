import asyncio

import pytest

from toolspan import RunContext
from toolspan.testing import call
from toolspan.testing.conformance.rig import app_with, eventually

pytestmark = pytest.mark.parametrize("vendor", ["elevenlabs"], indirect=True)


async def test_an_expired_token_is_refused(vendor):
    from websockets.exceptions import InvalidStatus

    await vendor.serve(app_with())
    platform = vendor.platform()
    platform.age = 600
    with pytest.raises(InvalidStatus, match="403"):
        await platform.connect()


async def test_the_key_may_come_from_the_vendors_variable(vendor, monkeypatch):
    monkeypatch.setenv("ELEVENLABS_API_KEY", vendor.credentials.pop("api_key"))
    platform = await vendor.call(app_with(), "Hello.", host="0.0.0.0")  # It binds to loopback.
    assert await platform.talk("Hi.") == "Hello."


async def test_a_close_frame_ends_the_call_at_once(vendor):
    ended = []
    platform = await vendor.call(app_with(on_end=ended.append), reconnect_timeout=600)
    await platform.send(type="close")
    await eventually(lambda: ended)


async def test_the_socket_stays_open_for_the_goodbye(vendor):
    def hang_up(ctx: RunContext) -> str:
        ctx.session.end()
        return "Say goodbye."

    platform = await vendor.call(app_with(hang_up), call("hang_up"), "Goodbye. " * 100)
    await platform.talk("Bye.")
    await asyncio.sleep(0.1)
    await platform.ping()
    assert await platform.talk("Enough!") == ""
    assert await platform.closure() == (1000, "")
