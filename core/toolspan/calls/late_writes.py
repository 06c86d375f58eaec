"""An exported call whose host stores the userdata afterwards, and would miss a later write."""

import copy
import logging
from typing import Any

from toolspan.calls.exported import call_exported
from toolspan.context.session import LiveSession
from toolspan.tools.timeouts import OVERRUN_SECONDS
from toolspan.tools.tool import Tool
from toolspan.types.calls import FunctionCall, Outcome

log = logging.getLogger("toolspan")


async def call_before_storing(
    tool: Tool, call: FunctionCall, session: LiveSession, **options: Any
) -> Outcome:
    """As `call_exported`, but wait for a tool that may write userdata for as long as it may run."""
    may_write = not tool.read_only and (tool.signature.contexts or tool.injected)
    if not (tool.timeout and may_write):
        return await call_exported(tool, call, session, **options)
    extended = copy.copy(tool)
    extended.timeout = tool.timeout + OVERRUN_SECONDS
    outcome = await call_exported(extended, call, session, **options)
    for late in session.overrunning:
        late.cancel()
        log.error("Tool %s did not end in time. Its later changes to userdata are lost.", tool.name)
    return outcome
