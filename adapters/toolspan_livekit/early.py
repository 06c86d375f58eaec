"""Fillers and read-only tools, which start while the model is still writing its calls."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable

from livekit.agents import FlushSentinel, llm
from livekit.agents.utils.aio import cancel_and_wait

from toolspan.adapter import ModelStep

Piece = llm.ChatChunk | FlushSentinel

# LiveKit keeps a chunk's `extra` on the message that it becomes.
_FILLER, _WORDS_FOLLOW = "toolspan_filler", "toolspan_words_follow"


def filler_of(message: llm.ChatMessage) -> str | None:
    """The message's filler as it was written, unless the model's words followed and were played."""
    has_more = message.extra.get(_WORDS_FOLLOW) and not message.interrupted
    return None if has_more else message.extra.get(_FILLER)


def _marked(extra: dict[str, object], text: str | None = None) -> llm.ChatChunk:
    return llm.ChatChunk(id="filler", delta=llm.ChoiceDelta(content=text, extra=extra))


async def starting_early(
    step: ModelStep, reply: AsyncIterator[llm.ChatChunk], is_safe: Callable[[], Awaitable[bool]]
) -> AsyncGenerator[Piece, None]:
    """The reply, with a filler as its own text.

    `session.say` would wait for the reply to end, and talking over it would not stop the turn.
    """
    pieces: asyncio.Queue[Piece | None] = asyncio.Queue()
    has_filler = False

    def say(line: str) -> None:
        nonlocal has_filler
        has_filler = True
        pieces.put_nowait(_marked({_FILLER: line}, line))
        pieces.put_nowait(FlushSentinel())

    async def read() -> None:
        try:
            async for chunk in reply:
                pieces.put_nowait(chunk)
                if has_filler and chunk.delta and (chunk.delta.content or "").strip():
                    pieces.put_nowait(_marked({_WORDS_FOLLOW: True}))
            # A draft can finish before the turn is confirmed. Wait, so that its filler is spoken.
            if step.has_only_calls:
                await allowing
        finally:
            pieces.put_nowait(None)

    async def allow() -> None:
        if await is_safe():
            step.allow_start()

    step.say_filler = say
    allowing, reading = asyncio.create_task(allow()), asyncio.create_task(read())
    try:
        while (piece := await pieces.get()) is not None:
            yield piece
        await reading
    finally:
        await cancel_and_wait(allowing, reading)
