"""Calls that wait for a user's answer between requests. What was shown is what then runs."""

from collections.abc import Mapping
from typing import Any

from toolspan.calls.approval import Resolver
from toolspan.calls.dispatch import Middleware, run_until_approval
from toolspan.context.context import Context
from toolspan.context.session import LiveSession
from toolspan.context.threads import call_hook
from toolspan.objects.contents import holds_live
from toolspan.objects.copying import Copier
from toolspan.tools.results import UNAPPROVED, failure_of
from toolspan.tools.tool import Tool
from toolspan.types.calls import Outcome, ToolCall
from toolspan.types.errors import ToolError

_PAUSED = "paused"


def answering(answers: Mapping[str, Any]) -> Resolver:
    """A resolver with its answers ready, by call id. A `ToolError` or no answer is a refusal."""

    async def resolve(ctx: Any, call: ToolCall) -> Any:
        answer = answers.get(call.id, ToolError(UNAPPROVED))
        if isinstance(answer, ToolError):
            raise answer
        return answer

    return resolve


class Pauses:
    """Keeps each paused call's key and arguments in the state, by the call's id."""

    def __init__(self, session: LiveSession) -> None:
        self._session = session
        self.decided: dict[str, Outcome] = {}
        """Calls that were refused, or that middleware answered, before anything could be asked."""
        self.is_waiting = False
        """Whether a call of this step has paused."""

    async def ask(self, tool: Tool, ctx: Context, middleware: list[Middleware]) -> ToolCall | None:
        """What to ask the user, or None if the call is decided already."""
        call, session = ctx.function_call, self._session
        try:
            values = tool.parse(call.arguments, ctx)
        except BaseException as error:
            self.decided[call.id] = failure_of(tool.name, error)
            return None
        # Parsing again would generate a default, such as an id or the time, anew.
        again = Copier(lambda each: None).copy(values)
        kept = {name: each for name, each in again.items() if not holds_live(each)}
        asked = await run_until_approval(tool, ctx, middleware, values)
        if isinstance(asked, Outcome):
            self.decided[call.id] = asked
            return None
        session.notes.setdefault(_PAUSED, {})[call.id] = asked.digest
        session.adapter_data.setdefault(_PAUSED, {})[call.id] = (ctx.idempotency_key, kept)
        self.is_waiting = True
        return asked

    def key_of(self, id: str) -> str | None:
        key: str | None = self._session.adapter_data.get(_PAUSED, {}).get(id, [None])[0]
        return key

    def resume(self, id: str, resolver: Resolver) -> tuple[str | None, dict[str, Any], Resolver]:
        """A paused call's key and arguments, and a resolver that holds it to what was shown."""
        shown = self._session.notes.get(_PAUSED, {}).pop(id, None)
        key, values = self._session.adapter_data.get(_PAUSED, {}).pop(id, (None, {}))

        async def resolve(ctx: Any, call: ToolCall) -> Any:
            answer = await call_hook(resolver, ctx, call)
            if shown not in (None, call.digest) and call.needs != "external_execution":
                raise ToolError(
                    "The tool did not run: its arguments have changed since the approval."
                )
            return answer

        return key, values, resolve
