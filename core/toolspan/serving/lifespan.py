"""What a server does with the app when it starts and when it stops."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from toolspan.runtime.plan import Plan

log = logging.getLogger("toolspan")


@asynccontextmanager
async def lifespan(plan: Plan, drain_timeout: float) -> AsyncIterator[None]:
    """Open the dependencies on the way in, and `drain` on the way out."""
    await plan.warm_up()
    yield
    await drain(plan, drain_timeout)


async def drain(plan: Plan, drain_timeout: float) -> None:
    """Let running tools finish and close the dependencies. Log it if that takes too long."""
    try:
        await asyncio.wait_for(plan.drain(), drain_timeout)
    except TimeoutError:
        log.error("Shut down with tools still running. Their outcome is unknown.")
