"""Finish a task inside the call that gave its answer, so that `then` has a tool's guarantees."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from toolspan.agents.continuation import already_run, as_tool
from toolspan.agents.instances import AgentInstances
from toolspan.agents.task import Completion
from toolspan.context.context import Context
from toolspan.tools.results import outcome_of
from toolspan.types.actions import Save
from toolspan.types.calls import Outcome

log = logging.getLogger("toolspan")

_GIVEN_UP = "The task was given up, so there is no answer."
_OVER = "The answer was not taken: that task is no longer in progress."
_UNSAVED = "The answer was not taken: the service is not available just now."


async def finish_tasks(outcome: Outcome, ctx: Context) -> Outcome:
    """The outcome of `then`. That of an inner task may in turn complete the outer one."""
    agents = ctx.session.agents
    while isinstance(outcome.handoff, Completion) and isinstance(agents, AgentInstances):
        text, outcome = outcome.text, await _finish(outcome.handoff, agents, ctx)
        outcome.text = "\n".join(filter(None, [text, outcome.text]))
    return outcome


async def _finish(completion: Completion, agents: AgentInstances, ctx: Context) -> Outcome:
    completion.is_used = True
    for each in agents.stack:  # Middleware may try the call again, but `then` has had its turn.
        if each.agent is completion.task and each.finished_by is ctx.function_call and each.result:
            return replace(each.result)
    *waiting, bound = agents.unfinished
    if bound.agent is not completion.task or not waiting:
        return _not_taken(_OVER, completion, ctx)
    bound.finished_by = ctx.function_call
    if (then := completion.task.then) and not await _save_before_then(ctx):
        bound.finished_by = None
        return _not_taken(_UNSAVED, completion, ctx)
    # A `then` that the class defines may run again, as it holds no earlier call's data.
    if vars(completion.task).get("then"):
        completion.task.then = already_run
    own = ctx.with_key(f"{ctx.idempotency_key}-{len(waiting)}")
    own.agent = waiting[-1].agent
    bound.result = await result_of(then, completion.answer, own)
    return replace(bound.result)


def _not_taken(why: str, completion: Completion, ctx: Context) -> Outcome:
    """A tool of the app's may have done more than answer, so the model must know that it ran."""
    if any(each.name == ctx.function_call.name for each in completion.task._permanent_tools()):
        return Outcome(why, is_error=True)
    text = f"The tool ran, so do not repeat it. {why}"
    if (
        completion.task.then is None and completion.answer is not None
    ):  # Else it is for `then` only.
        text += f" It was: {outcome_of('task', completion.answer).text}"
    return Outcome(text)


async def result_of(then: Callable[..., Any] | None, answer: Any, ctx: Context) -> Outcome:
    """What the asking agent reads of a task."""
    if then is None:
        return outcome_of("task", _GIVEN_UP if answer is None else answer)
    return await as_tool(then, answer).run({}, ctx)


async def _save_before_then(ctx: Context) -> bool:
    """Store the finished task, so that a crash cannot run `then` twice. Says if that worked."""
    host = ctx.session.host
    try:
        if not host.capabilities.has("live_state") and (saving := host.perform(Save())):
            await saving
    except Exception as error:
        log.error("Conversation %r: a task stays open. %s", ctx.session.id, error)
        return False
    return True
