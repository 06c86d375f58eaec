"""What has been said and called, in an order that every model provider accepts."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from toolspan.model.calls import new_call_id
from toolspan.model.messages import (
    TOOL_MEDIA,
    ChatMessage,
    assistant_message,
    tool_message,
    user_message,
)
from toolspan.runtime.words import words_of
from toolspan.types.calls import FunctionCall, Media, Outcome

STILL_RUNNING = "The tool is still running. Its result will follow, so do not call it again."
WAITING = "The tool has not run: it was waiting for approval."


class History:
    """Messages in OpenAI's chat format, without the system prompt.

    A batch of calls joins `messages` only when it closes. So its results follow its calls at once,
    and whatever the agent said while the tools ran comes before both.
    """

    def __init__(self) -> None:
        self.on_line: Callable[[str, str], None] | None = None
        """Told the role and the text of each line that is added, but not of `extend`."""
        self.messages: list[ChatMessage] = []
        self._calls: list[FunctionCall] = []
        self._results: list[ChatMessage] = []
        self._media: list[Media] = []
        self._call_ids = {""}

    def extend(self, messages: Iterable[ChatMessage]) -> None:
        """Add messages that the platform has kept, or that it said by itself."""
        for message in messages:
            self.messages.append(message)
            self.reserve_ids(message.get("tool_calls") or ())

    def reserve_ids(self, calls: Iterable[Mapping[str, Any]]) -> None:
        """No new call may have the id of one of these, which are in OpenAI's format."""
        self._call_ids.update([call.get("id") or "" for call in calls])

    def add_user(self, text: str, media: Sequence[Media] = ()) -> None:
        self.messages.append(user_message(text, media))
        if self.on_line:
            self.on_line("user", text)

    def add_assistant(self, text: str) -> None:
        self.messages.append(assistant_message(text))
        if self.on_line:
            self.on_line("assistant", text)

    def with_own_id(self, call: FunctionCall) -> FunctionCall:
        """Some providers leave a call's id out, or number the calls of each reply from zero."""
        if not call.id or call.id in self._call_ids:
            call = call._replace(id=new_call_id())
        self._call_ids.add(call.id)
        return call

    def add_call(self, call: FunctionCall) -> ChatMessage:
        """Add a call to the open batch. Gives the message that `set_result` completes."""
        if not isinstance(call.arguments, str):
            call = call._replace(arguments=call.argument_text())
        self._calls.append(call)
        self._results.append(tool_message(call.id, STILL_RUNNING))
        return self._results[-1]

    def set_result(self, result: ChatMessage, outcome: Outcome) -> None:
        """The batch may have closed by now, and then the next request reads the result in place."""
        result["content"] = outcome.text
        self._media += outcome.media
        if self._media and not self._calls:
            self.close_batch()

    def close_batch(self) -> None:
        """Put the open batch in its place, with the results that it has so far."""
        if self._calls:
            self.messages += [assistant_message("", self._calls), *self._results]
            self._calls, self._results = [], []
        if self._media:
            self.messages.append(user_message(TOOL_MEDIA, self._media))
            self._media = []

    def reopen_batch(self, waiting: Collection[str]) -> None:
        """Take back the batch in which these calls wait, so that they can run and join it."""
        for start in reversed(range(len(self.messages))):
            asked = self.messages[start].get("tool_calls") or ()
            if any(each["id"] in waiting for each in asked):
                end = start + 1 + len(asked)
                results = self.messages[start + 1 : end]
                del self.messages[start:end]
                self._results = [each for each in results if each["tool_call_id"] not in waiting]
                self._calls = [
                    FunctionCall(each["id"], **each["function"])
                    for each in asked
                    if each["id"] not in waiting
                ]
                return

    def keep_only_heard(self, heard: str, uninterruptible: Collection[str] = ()) -> None:
        """Cut what the agent said since the caller last spoke down to as many words as played.

        The `uninterruptible` lines stay whole, since they play to their end.
        """
        roles = [each["role"] for each in reversed(self.messages)]
        start = len(roles) - roles.index("user") if "user" in roles else 0
        left, kept = len(words_of(heard)), []
        for message in self.messages[start:]:
            if message["role"] == "assistant" and message["content"]:
                words = words_of(message["content"])
                if len(words) > left and message["content"] not in uninterruptible:
                    message["content"] = "".join(words[:left]).rstrip()
                left = max(0, left - len(words))
            if message["content"] or message["role"] == "tool" or "tool_calls" in message:
                kept.append(message)
        self.messages[start:] = kept
