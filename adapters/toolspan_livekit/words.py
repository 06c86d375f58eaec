"""`App(hints=)` and `App(pronounce=)`."""

import re
from collections.abc import AsyncIterable, AsyncIterator, Mapping
from typing import Any

from livekit.agents.stt import STT

# In scripts that are written without spaces, a word can begin or end at any letter.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_LETTER = rf"[^\W{_UNSPACED}]"
_EDGE = rf"(?:(?<!{_LETTER})|(?!{_LETTER}))"


def takes_hints(listener: STT[Any] | None) -> bool:
    """Whether this speech recognition listens for key terms."""
    return listener is not None and listener.capabilities.keyterms


class Pronouncer:
    """Respells whole words, in any case. LiveKit's `replace` would find "Al" in "also" too."""

    def __init__(self, words: Mapping[str, str]) -> None:
        self._words = sorted(filter(None, words), key=len, reverse=True)
        self._spoken = [words[each] for each in self._words]
        choices = "|".join(f"({re.escape(each)})" for each in self._words) or "(?!)"
        self._word = re.compile(f"{_EDGE}(?:{choices}){_EDGE}", re.IGNORECASE)
        starts = {re.escape(each[: n + 1]) for each in self._words for n in range(len(each))}
        self._unfinished = re.compile(rf"{_EDGE}(?:{'|'.join(starts)})\Z", re.IGNORECASE)

    def apply(self, text: str) -> str:
        """The text as it is to be said."""
        return self._respell(text, 0, len(text))[0]

    async def stream(self, chunks: AsyncIterable[str]) -> AsyncIterator[str]:
        """A `tts_text_transforms` entry. It holds back only what may yet become such a word."""
        text, done = "", 0
        async for chunk in chunks:
            text += chunk
            unfinished = self._unfinished.search(text, done)
            spoken, done = self._respell(
                text, done, unfinished.start() if unfinished else len(text)
            )
            if spoken:
                yield spoken
        if rest := self._respell(text, done, len(text))[0]:
            yield rest

    def _respell(self, text: str, start: int, end: int) -> tuple[str, int]:
        """That part of the text, to the end of any word that begins in it, and where it stops."""
        spoken = ""
        for found in self._word.finditer(text, start):
            if found.start() >= end:
                break
            assert found.lastindex
            spoken += text[start : found.start()] + self._spoken[found.lastindex - 1]
            start = found.end()
        return spoken + text[start:end], max(start, end)
