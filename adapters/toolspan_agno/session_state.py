"""The first value of the private `session_state`, which a session may bring from before."""

import logging
from copy import deepcopy
from typing import Any

from agno.agent import Agent
from agno.utils.string import generate_id_from_name

from toolspan_agno.importing import takes_context
from toolspan_agno.loop import SESSION_STATE, AgnoLoop
from toolspan_agno.record import Record

log = logging.getLogger("toolspan")

_RUN_IDS = ("current_user_id", "current_session_id", "current_run_id")
_OTHER_AGENT = (
    "Conversation %r was begun by the agent %r, so its session_state is not carried over. If this "
    "app replaces that agent, set the agno backend's `id` to that."
)


def start_session_state(loop: AgnoLoop, record: Record) -> None:
    """Give a conversation that has none the `session_state` that imported tools work on."""
    session = loop.conversation.session
    private = session.adapter_data[SESSION_STATE] = deepcopy(loop.agent.session_state or {})
    data = (record.session.session_data if record.session else None) or {}
    if record.state:
        if any(map(takes_context, loop.plan.tools)):
            # Version 0.1.0 left it where Agno keeps it, which is where clients can read it.
            private |= data.pop(SESSION_STATE, {})
    elif carried := _from_plain_agent(record, data.get(SESSION_STATE) or {}, loop.agent):
        private |= deepcopy(carried)
        if isinstance(session.userdata, dict):
            session.userdata.update(deepcopy(carried))


def _from_plain_agent(record: Record, stored: dict[str, Any], agent: Agent) -> dict[str, Any]:
    """The `session_state` of a session in which the agent ran before its move to toolspan.

    No other session counts. A client can create one with any state, or through another agent.
    """
    state = {name: each for name, each in stored.items() if name not in _RUN_IDS}
    if not (state and record.session and record.runs):
        return {}
    ids = [getattr(run, "agent_id", None) for run in record.runs]  # A team's run has none.
    names = [getattr(run, "agent_name", None) for run in record.runs]
    # Agno gives an agent that has no id one that it makes from the name, and not as toolspan does.
    if agent.id in ids or generate_id_from_name(agent.name) in ids or agent.name in names:
        return state
    log.warning(_OTHER_AGENT, record.session.session_id, ids[0])
    return {}
