"""A session's earlier runs, and the part of core's history that this run adds, as Agno's messages.

Agno's own message rides along in each entry, so its provider data, media and metrics are kept.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import TypeVar

from agno.agent import Agent
from agno.models.message import Message as AgnoMessage
from agno.run.agent import RunOutput
from agno.run.base import RunStatus
from agno.utils.message import filter_tool_calls

from toolspan import Media, Outcome
from toolspan.adapter import FunctionCall
from toolspan.adapter.model import CUT_SHORT, WAITING, ChatMessage, History, assistant_message
from toolspan_agno.messages import calls_in, for_message, result_message, to_agno, without_media

T = TypeVar("T")

_NATIVE = "agno"


class Transcript:
    """One run's view of the history: the earlier runs, and then its own messages."""

    def __init__(self, history: History, earlier: Iterable[RunOutput], agent: Agent) -> None:
        self._history = history
        self._agent = agent
        self._runs = list(earlier)
        self._results: dict[str, AgnoMessage] = {}
        self._background: dict[str, AgnoMessage] = {}
        self._media: list[Media] = []
        self.input: list[AgnoMessage] | None = None
        """What Agno made of the caller's line. It stands where core puts that line."""

    @cached_property
    def _earlier(self) -> list[list[AgnoMessage]]:
        return [messages for run in self._runs if (messages := _as_history(run))]

    def all_earlier(self) -> list[AgnoMessage]:
        return list(chain.from_iterable(self._earlier))

    def reserve_earlier_ids(self) -> None:
        asking = filter(None, [each.tool_calls for each in self.all_earlier()])
        self._history.reserve_ids(chain.from_iterable(asking))

    def earlier(self) -> list[AgnoMessage]:
        """The earlier runs' messages, within the agent's limits."""
        agent = self._agent
        runs = _last(self._earlier, agent.num_history_runs)
        messages = _last(list(chain.from_iterable(runs)), agent.num_history_messages)
        while messages and messages[0].role == "tool":  # The limit has cut off its call.
            del messages[0]
        if agent.max_tool_calls_from_history is not None:
            filter_tool_calls(messages, agent.max_tool_calls_from_history)
        return messages

    def restore_pause(self, messages: list[AgnoMessage]) -> list[FunctionCall]:
        """Take up a paused run's messages. Gives the calls that wait."""
        waiting, completed = _completed(messages, WAITING)
        self._history.extend(_entries(completed))
        self._results = {each.tool_call_id: each for each in messages if each.tool_call_id}
        return waiting

    def add_reply(self, reply: AgnoMessage) -> None:
        """Add the model's text. Core adds the tool calls later, as they run."""
        self._history.extend([_entry(reply)])
        if self._history.on_line:
            self._history.on_line("assistant", reply.get_content_string())

    def add_result(self, result: AgnoMessage, media: Sequence[Media]) -> None:
        """Agno's form of a result that core has in its history."""
        self._results[str(result.tool_call_id)] = result
        if self._agent.send_media_to_model:
            self._media += media

    def add_background_result(self, call: FunctionCall, outcome: Outcome) -> None:
        """Agno's form of a call that core has just added, with its result, for work that ended."""
        calls = assistant_message("", [call])["tool_calls"]
        self._background[call.id] = AgnoMessage(role="assistant", tool_calls=calls)
        self.add_result(result_message(call, outcome.text, outcome.is_error), outcome.media)
        if outcome.media:  # Convert its message now, or `own` would take it for the caller's.
            self._native(self._history.messages[-1])

    def own(self) -> list[AgnoMessage]:
        """This run's messages. A call that has not finished has no result among them."""
        messages: list[AgnoMessage] = []
        asking: list[AgnoMessage] = []
        line = self.input
        for entry in self._history.messages:
            if "tool_calls" in entry:  # Agno has the text and the calls in one message.
                background = self._background.get(entry["tool_calls"][0]["id"])
                messages += [background] if background else asking[-1:]
            elif entry["role"] == "tool":
                messages += filter(None, [self._results.get(entry["tool_call_id"])])
            elif entry["role"] == "user" and line is not None and _NATIVE not in entry:
                messages, line = messages + line, None
            elif message := self._native(entry):
                (asking if message.tool_calls else messages).append(message)
        return messages + (line or [])  # A caller who is turned away has no line in the history.

    def so_far(self, running: Mapping[str, str]) -> list[AgnoMessage]:
        """This run's messages, as the model should read them if the process dies now.

        `running` has the text for each call that has started, by its id.
        """
        messages = self.own()
        natives = (each.get(_NATIVE) for each in reversed(self._history.messages))
        asking = next((each for each in natives if each and each.tool_calls), None)
        if asking and not any(each is asking for each in messages):  # Its batch is still open.
            messages.append(asking)
            for call in calls_in(asking):
                text = running.get(call.id, WAITING)
                messages.append(self._results.get(call.id) or result_message(call, text))
        return messages

    def _native(self, entry: ChatMessage) -> AgnoMessage | None:
        if _NATIVE not in entry and entry["role"] == "assistant":
            entry[_NATIVE] = AgnoMessage(role="assistant", content=entry["content"])
        elif _NATIVE not in entry:  # Core shows the model the media that tools returned.
            shown, self._media = for_message(to_agno(self._media)), []
            text = entry["content"][0]["text"]
            entry[_NATIVE] = AgnoMessage(role="user", content=text, **shown) if shown else None
        message: AgnoMessage | None = entry[_NATIVE]
        return message


def _last(items: list[T], count: int | None) -> list[T]:
    return items if count is None else items[max(0, len(items) - count) :]


def _as_history(run: RunOutput) -> list[AgnoMessage]:
    """Agno's own history leaves out a failed or paused run, and so the calls that it made."""
    messages = [m for m in run.messages or () if m.role != "system" and not m.from_history]
    if run.status == RunStatus.completed:
        return messages
    if run.status == RunStatus.error:  # Media that the model refused would fail every run.
        messages = list(map(without_media, messages))
    return _completed(messages, WAITING if run.status == RunStatus.paused else CUT_SHORT)[1]


def _completed(
    messages: list[AgnoMessage], text: str
) -> tuple[list[FunctionCall], list[AgnoMessage]]:
    """The last batch's calls that have no result, and the messages with this text for each."""
    for start in reversed(range(len(messages))):
        if calls := calls_in(messages[start]):
            answered = [each.tool_call_id for each in messages[start:] if each.role == "tool"]
            missing = [call for call in calls if call.id not in answered]
            end = start + 1 + len(answered)
            added = [result_message(call, text) for call in missing]
            return missing, [*messages[:end], *added, *messages[end:]]
    return [], messages


def _entry(message: AgnoMessage) -> ChatMessage:
    entry = {"role": message.role, "content": message.get_content_string(), _NATIVE: message}
    return entry | {"tool_call_id": message.tool_call_id} if message.role == "tool" else entry


def _entries(messages: Iterable[AgnoMessage]) -> Iterator[ChatMessage]:
    for message in messages:
        yield _entry(message)
        if message.tool_calls:
            yield assistant_message("", calls_in(message))
