"""`ctx.session` inside a graph."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from toolspan import DefinitionError
from toolspan.adapter import Caller, Host, LiveSession, Message
from toolspan.adapter.helpers import new_id
from toolspan_langgraph.userdata import Draft

_ROLES = {"human": "user", "ai": "assistant", "tool": "tool"}


class GraphHost(Host):
    """A graph of the user's own. It offers no way to speak."""

    backend = "langchain"

    def __init__(self, messages: Sequence[BaseMessage]) -> None:
        self._messages = messages

    def history(self) -> Sequence[Message]:
        said = (each for each in self._messages if each.type in _ROLES and each.text)
        return [Message(_ROLES[each.type], str(each.text)) for each in said]


class GraphSession(LiveSession):
    """Its userdata is the step's draft. With none, any use is an error, as writes would be lost."""

    fault: DefinitionError | None = None
    has_used_userdata = False

    def __init__(
        self, thread_id: str | None, state: Any, context: Any, draft: Draft | None
    ) -> None:
        self.draft: Draft | None = Draft(None)  # Core's constructor assigns `userdata`.
        super().__init__(
            Caller(thread_id or new_id()), GraphHost(messages_in(state)), None, context
        )
        self.draft, self.has_used_userdata = draft, False

    @property
    def userdata(self) -> Any:
        return self._required_draft().value

    @userdata.setter
    def userdata(self, value: Any) -> None:
        self._required_draft().value = value

    def _required_draft(self) -> Draft:
        if self.draft is None:
            self.fault = DefinitionError(
                "A tool uses ctx.userdata, which this graph does not keep. Give create_agent "
                "middleware=[ToolspanMiddleware()], or give the graph's state the key "
                "`userdata: Annotated[dict, Userdata]`. Both are in toolspan_langgraph.middleware."
            )
            raise self.fault
        self.has_used_userdata = True
        return self.draft


def messages_in(state: Any) -> Sequence[BaseMessage]:
    """A graph's state may be a dict, an object or only the list of messages."""
    if isinstance(state, list):
        return state
    found = state.get("messages") if isinstance(state, Mapping) else getattr(state, "messages", ())
    return found or ()
