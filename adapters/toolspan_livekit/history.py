"""LiveKit keeps the history. This passes its lines to core, and puts background results in it."""

from livekit import agents
from livekit.agents import llm

from toolspan import Outcome
from toolspan.adapter import Conversation, FunctionCall, HistoryLimit
from toolspan_livekit.calls import ToolCalls
from toolspan_livekit.host import SessionHost


class Histories:
    """Keeps the session's history and the active agent's copy of it in step."""

    def __init__(self, host: SessionHost, conversation: Conversation, calls: ToolCalls) -> None:
        self._session, self._conversation, self._calls = host.session, conversation, calls
        self._results: list[llm.ChatItem] = []
        """What the session's history has, and the agent's copy may lack."""
        host.listen("conversation_item_added", self._on_item)

    def _on_item(self, event: agents.ConversationItemAddedEvent) -> None:
        if isinstance(line := event.item, llm.ChatMessage) and line.role in ("user", "assistant"):
            self._conversation.lines.add(line.role, line.text_content or "")

    def add_result(self, call: FunctionCall, outcome: Outcome) -> None:
        """A background tool has finished. The model reads of it after `take_results`."""
        items = self._calls.add_result(call, outcome)
        self._session.history.insert(items)
        self._results += items
        if outcome.reply:
            self._conversation.silence.set_unread(True)

    def take_results(self) -> list[llm.ChatItem]:
        """The background results that have come since the last call of this."""
        results, self._results = self._results, []
        return results

    def note_request(self) -> None:
        """The model is being asked, so it reads every background result that it has been given."""
        if not self._results:
            self._conversation.silence.set_unread(False)


def limited(history: llm.ChatContext, limit: HistoryLimit | None) -> llm.ChatContext:
    """What an agent with this limit is shown."""
    if limit is None:
        return history
    return llm.ChatContext(limit.apply(_said(history), _describe))


def limit_at_handoff(conversation: Conversation, history: llm.ChatContext) -> HistoryLimit | None:
    """The limit of the agent that takes over now."""
    conversation.mark_takeover(_said(history), _describe)
    return conversation.history_limit


def _said(history: llm.ChatContext) -> list[llm.ChatItem]:
    said = history.copy(exclude_instructions=True, exclude_handoff=True, exclude_config_update=True)
    return said.items


def _describe(item: llm.ChatItem) -> tuple[str, str | None]:
    if item.type == "function_call_output":
        return "tool", item.call_id
    return item.role if item.type == "message" else "call", None
