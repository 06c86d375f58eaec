"""Reading a chat completion, and telling one that stalled or broke off from a whole one."""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from typing import Any

from pydantic_core import from_json

from toolspan.model.calls import CallAssembler, Draft
from toolspan.model.errors import RefusedError, ReplyError, StallError
from toolspan.types.calls import FunctionCall
from toolspan.types.limits import MAX_REPLY_BYTES

_THINKING_TAGS = [f"<{slash}{name}>" for name in ("think", "thinking") for slash in ("", "/")]
_THINKING_TAG = re.compile(f"({'|'.join(_THINKING_TAGS)})")
_CLEAN_REASONS = {"stop", "tool_calls", "function_call", "other", "eos", "end_turn", "tool_use"}
_DRAIN_SECONDS = 0.5  # For the usage and the end of the stream, so that the connection is kept.
_OWN_FIELDS = ("reasoning_content", "reasoning_details", "extra_content")


class SpokenText:
    """A reply's text without its `<think>` blocks, whose tags may be split between pieces."""

    def __init__(self) -> None:
        self._held = ""
        self._is_thinking = False
        self.has_begun = False

    def add(self, text: str) -> str:
        *parts, last = _THINKING_TAG.split(self._held + text)
        start = last.rfind("<")
        may_be_tag = start >= 0 and any(tag.startswith(last[start:]) for tag in _THINKING_TAGS)
        last, self._held = (last[:start], last[start:]) if may_be_tag else (last, "")
        spoken = ""
        for part in (*parts, last):
            if part in _THINKING_TAGS:
                self._is_thinking = not part.startswith("</")
            elif not self._is_thinking:
                spoken += part
        spoken = spoken if self.has_begun else spoken.lstrip()
        self.has_begun |= bool(spoken)
        return spoken

    def rest(self) -> str:
        """What turned out not to be a tag."""
        return "" if self._is_thinking else self._held


class Reply:
    """One reply, as its bytes arrive. Raises `ReplyError`.

    Attributes:
        own_fields: What the provider added to the message, and wants back with it.
        progress: Grows with each piece that has something in it.
    """

    def __init__(self) -> None:
        self.text, self.calls = SpokenText(), CallAssembler()
        self.usage: Mapping[str, Any] | None = None
        self.progress = 0
        self.finish_reason: str | None = None
        self._own: dict[str, list[Any]] = {}
        self._line = bytearray()
        self._other_lines: list[bytes] = []
        self._size = 0
        self._is_done = False

    async def read(self, body: AsyncIterator[bytes], timeout: float) -> AsyncGenerator[str, None]:
        """The text as it comes, and empty text for any other progress.

        Keep-alives are no progress, or they would put off a connection's own timeout for ever.
        """
        loop = asyncio.get_running_loop()
        progress, deadline = -1, 0.0
        while True:
            if self.progress != progress:
                progress, deadline = self.progress, loop.time() + timeout
            if self._is_ended:
                deadline = min(deadline, loop.time() + _DRAIN_SECONDS)
            try:
                async with asyncio.timeout_at(deadline):
                    received = await anext(body, None)
            except Exception as error:
                if self._is_ended:
                    received = None
                elif isinstance(error, TimeoutError):
                    raise StallError(f"no answer within {timeout:g} s") from None
                else:
                    raise
            before, texts = self.progress, self.end() if received is None else self.feed(received)
            for text in texts:
                yield text
            if received is None:
                return
            if self.progress != before and (self.calls.so_far or not texts):
                yield ""

    @property
    def _is_ended(self) -> bool:
        return self._is_done or bool(self.finish_reason)

    def feed(self, received: bytes) -> list[str]:
        """The text in the next bytes of a stream."""
        self._size += len(received)
        if self._size > MAX_REPLY_BYTES:
            raise StallError(f"its reply is over the limit of {MAX_REPLY_BYTES:,} bytes")
        # Split as bytes, because text lines would also break at a U+2028 inside the JSON.
        *lines, rest = received.split(b"\n")
        if lines:
            lines[0], self._line = bytes(self._line) + lines[0], bytearray()
        self._line += rest
        texts = []
        for line in lines:
            if not line.startswith(b"data:"):
                self._other_lines.append(line)
            elif (event := line[5:].strip()) and (text := self._take(event)):
                texts.append(text)
        return texts

    def end(self) -> list[str]:
        """The last of the text, once the bytes have ended."""
        texts = self.feed(b"\n")
        if (whole := b"\n".join(self._other_lines).strip()).startswith(b"{"):  # It did not stream.
            texts.append(self._take(whole))
            self._is_done = True
        drafts = self.calls.drafts()
        if not (self._is_ended or (drafts and all(each.is_whole for each in drafts))):
            raise ReplyError("its stream ended early")
        is_cut_off = drafts and str(self.finish_reason or "stop").lower() not in _CLEAN_REASONS
        if is_cut_off and (drafts[-1].is_blank or not all(e.arguments.strip() for e in drafts)):
            raise ReplyError("it was cut off before a call's arguments")  # Defaults would run.
        return list(filter(None, [*texts, self.text.rest()]))

    def _take(self, event: bytes) -> str:
        if event == b"[DONE]":
            self._is_done = True
            return ""
        try:
            return self._take_chunk(from_json(event))
        except ReplyError:
            raise
        except (ValueError, TypeError, AttributeError, LookupError) as error:
            raise ReplyError(f"its reply is not a chat completion ({error})") from None

    def _take_chunk(self, chunk: Any) -> str:
        if error := chunk.get("error"):
            code = error.get("code") if isinstance(error, dict) else None
            raise RefusedError(code if type(code) is int else 500, str(error))
        self.usage = chunk.get("usage") or self.usage
        choices = (each for each in chunk.get("choices") or () if not each.get("index"))
        choice = next(choices, dict[str, Any]())
        delta = choice.get("delta") or choice.get("message") or {}
        self.finish_reason = choice.get("finish_reason") or self.finish_reason
        values = (value for name, value in delta.items() if name != "role")
        self.progress += any(each.strip() if type(each) is str else each for each in values)
        for piece in delta.get("tool_calls") or ():
            self.calls.add(piece)
        for name in _OWN_FIELDS:
            if value := delta.get(name):
                self._own.setdefault(name, []).append(value)
        content = delta.get("content") or delta.get("refusal") or ""
        if not isinstance(content, str):
            content = "".join(part["text"] for part in content if part.get("type") == "text")
        return self.text.add(content) if content else ""

    @property
    def own_fields(self) -> dict[str, Any]:
        return {name: _joined(pieces) for name, pieces in self._own.items()}

    def drafts(self) -> list[Draft]:
        return self.calls.drafts()


def _joined(pieces: list[Any]) -> Any:
    if all(type(each) is str for each in pieces):
        return "".join(pieces)
    if all(type(each) is list for each in pieces):
        return [item for each in pieces for item in each]
    return pieces[-1]


async def read_reply(
    body: AsyncIterator[bytes], timeout: float
) -> AsyncGenerator[str | FunctionCall, None]:
    """A streamed chat completion's text as it comes, then its calls."""
    reply = Reply()
    async for text in reply.read(body, timeout):
        if text:
            yield text
    for call in reply.calls:
        yield call
