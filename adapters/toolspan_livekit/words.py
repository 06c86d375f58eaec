"""`App(hints=)` and `App(pronounce=)`."""

from collections.abc import AsyncIterable, AsyncIterator, Mapping
from typing import Any

from livekit.agents.stt import STT

from toolspan.adapter.helpers import Pronouncer


def takes_hints(listener: STT[Any] | None) -> bool:
    """Whether this speech recognition listens for key terms."""
    return listener is not None and listener.capabilities.keyterms


async def pronounced(words: Mapping[str, str], chunks: AsyncIterable[str]) -> AsyncIterator[str]:
    """A text transform. LiveKit's own `replace` would find "Al" in "also" too."""
    pronouncer = Pronouncer(words)
    async for chunk in chunks:
        if spoken := pronouncer.feed(chunk):
            yield spoken
    if rest := pronouncer.feed("", final=True):
        yield rest
