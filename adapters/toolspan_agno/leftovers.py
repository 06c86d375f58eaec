"""What is Agno's in a function without Agno's `@tool`. This module imports no SDK."""

from toolspan.adapter.helpers import Leftovers

_OR_KEEP = "Or keep it as Agno's tool, with only Agno's @tool on it."
_MEDIA = f"Read ctx.media from a `ctx: toolspan.RunContext` parameter. {_OR_KEEP}"
_AGENT = f"Read ctx.agent from a `ctx: toolspan.RunContext` parameter. {_OR_KEEP}"
_STOP = f"Return toolspan's ToolResult(text, reply=False). {_OR_KEEP}"
_RETRY = f"Raise toolspan's ToolError. {_OR_KEEP}"

LEFTOVERS = Leftovers(
    "toolspan_agno.importing",
    classes={
        "agno.exceptions.StopAgentRun": _STOP,
        "agno.exceptions.AgentRunException": _RETRY,
        "agno.tools.function.ToolResult": f"Return toolspan's ToolResult(text, media). {_OR_KEEP}",
    },
    attributes={
        "session_state": "Use ctx.userdata.",
        "session_id": "Use ctx.session.id.",
        "user_id": "Use ctx.session.user_id.",
        "metadata": "Use ctx.session.metadata.",
        "messages": "Use ctx.session.history.",
        "run_id": "Use ctx.idempotency_key, or on Agno ctx.native.run_id.",
    },
    parameters={
        **{f"agno.media.media.{kind}": _MEDIA for kind in ("Image", "Video", "Audio", "File")},
        "agno.agent.agent.Agent": _AGENT,
        "agno.team.team.Team": _AGENT,
        "agno.tools.function.FunctionCall": f"Read ctx.function_call. {_OR_KEEP}",
    },
    bare_parameters=dict.fromkeys(
        ("images", "videos", "audios", "files"), f"If that is meant, annotate it. {_MEDIA}"
    ),
)
