"""Approval as LangGraph's own pause, in the form that LangChain's human-in-the-loop pages read."""

from typing import Any, Literal

from langgraph.types import interrupt
from pydantic import BaseModel, Field
from pydantic_core import to_jsonable_python

from toolspan import ToolCall, ToolError

_NOT_ALONE = (
    "The tool did not run. It needs approval, so call it again by itself, with no other call."
)


class _Decision(BaseModel):
    type: Literal["approve", "reject"]
    message: str = ""


class _Answer(BaseModel):
    decisions: list[_Decision] = Field(min_length=1, max_length=1)


class Approval:
    """The resolver of one call. `pause` is what the tool must raise to LangGraph afterwards."""

    pause: Exception | None = None

    def __init__(self, *, shares_task: bool) -> None:
        self._shares_task = shares_task

    async def __call__(self, ctx: Any, call: ToolCall) -> bool:
        if self._shares_task:  # LangGraph would run the other calls again when it resumes.
            raise ToolError(_NOT_ALONE)
        request = {
            "action_requests": [{"name": call.name, "args": to_jsonable_python(call.arguments)}],
            "review_configs": [
                {"action_name": call.name, "allowed_decisions": ["approve", "reject"]}
            ],
        }
        try:
            (decision,) = interrupt(request, response_schema=_Answer).decisions
        except Exception as pause:  # Core would take it for a failure of the tool.
            self.pause = pause
            return False
        if decision.type == "reject" and decision.message:
            raise ToolError(f"The tool did not run: it was not approved. {decision.message}")
        return bool(decision.type == "approve")
