"""For platforms that send the whole transcript with each request for a reply.

That transcript has no tool calls, so the model's history is kept apart. The transcript only says
what the caller has added, and how much of the agent's last reply was heard.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from toolspan.adapter import Message, Plan
from toolspan.adapter.helpers import letters, words_of
from toolspan_relay.call import RelayCall
from toolspan_relay.heard import count_heard
from toolspan_relay.line import BadFrame, Line
from toolspan_relay.settings import RelaySettings

_ROLES = {"user": "user", "agent": "assistant"}


def read_transcript(sent: Any) -> list[Message]:
    """The lines of the caller and the agent. Raises `BadFrame`."""
    if not isinstance(sent, list):
        raise BadFrame("A transcript must be a list.")
    lines = []
    for entry in sent:
        match entry:
            case {"role": "user" | "agent" as role, "content": str(content)}:
                lines.append(Message(_ROLES[role], content))
            case {"role": str(role)} if role not in _ROLES:
                pass
            case _:
                raise BadFrame("Each line of a transcript needs a role and its content as text.")
    return lines


class TranscriptCall(RelayCall):
    """A dialect opens its reply to a request, and then calls `take_request`."""

    def __init__(self, plan: Plan, settings: RelaySettings, key: str, line: Line) -> None:
        super().__init__(plan, settings, key, line)
        self._taken: list[str] = []  # The caller's lines so far.
        self._reply: list[str] = []  # What was sent since the last of them.
        self._held = ""

    @property
    @abstractmethod
    def can_speak(self) -> bool:
        """Whether speech can be sent now. Otherwise it is held for the next reply."""

    @abstractmethod
    def send_piece(self, text: str, interruptible: bool = True) -> None:
        """Send more of the reply."""

    def send_text(self, text: str, *, is_last: bool, interruptible: bool) -> None:
        text += " " if is_last else ""  # The utterances of a reply reach the platform as one text.
        if self.can_speak:
            self._reply.append(text)
            self.send_piece(text, interruptible)
        else:
            self._held += text

    def take_request(self, lines: Sequence[Message]) -> None:
        """Answer what is new. If nothing is, send what was not heard, and run nothing again."""
        is_first = not self._taken
        said, heard, earlier = self._read(lines)
        if self.ended:  # The caller has talked over the goodbye.
            self.playout.stop()
            self.finish_reply()
            return
        held, self._held = self._held, ""
        is_wordless = not said and bool(lines) and lines[-1] == ("user", "")
        has_stopped = bool(said or is_wordless) and self.barge_in()
        unheard = "" if has_stopped else self._unheard(heard)
        if is_first and said and (not self._reply or len(self._taken) > 1):
            # The platform greeted by itself, or the call began on another server.
            said, heard = self._taken[-1], ""
        else:
            earlier = []
        # A first line that came before the greeting was sent has cut none of it off.
        has_cut_speech = has_stopped and not (is_first and not self._reply)
        if said:
            self._reply = [unheard]
        self._reply.append(held)
        if (unheard + held).strip():
            self.send_piece(unheard + held)
        if said or (self.is_cut_short and not is_wordless):
            self.take_line(said, heard + held if has_cut_speech else None, earlier)
        elif not self.turns:
            self.finish_reply()

    def _unheard(self, heard: str) -> str:
        words = words_of("".join(self._reply))
        return "".join(words[count_heard(words, heard) :])

    def _read(self, lines: Sequence[Message]) -> tuple[str, str, Sequence[Message]]:
        """What the caller has added, what was heard since, and all before their last line."""
        lines = [line for line in lines if line.content.strip()]
        places = [place for place, line in enumerate(lines) if line.role == "user"]
        texts = [lines[place].content for place in places]
        known = min(len(self._taken), len(texts))
        new = texts[known:]
        if known and letters(texts[known - 1]) != letters(self._taken[-1]):
            new = _new_in_rewritten(self._taken, texts, is_answered=lines[-1].role != "user")
        # An old transcript is a shorter start of what was taken, and must not replace that.
        if new or not _begins_with(self._taken, texts) or _begins_with(texts, self._taken):
            self._taken = texts
        since = lines[places[known - 1] :] if known else lines
        heard = " ".join(content for role, content in since if role == "assistant")
        return " ".join(new), heard, lines[: places[-1]] if places else []


def _new_in_rewritten(taken: list[str], texts: list[str], *, is_answered: bool) -> list[str]:
    """What the caller has added, when the platform has changed lines that were already taken."""
    if _begins_with(taken, texts):  # The transcript is old, or only its line breaks have moved.
        return []
    last = min(len(taken), len(texts)) - 1
    # The caller went on. Lines may be joined or split, or else an earlier one may be corrected.
    if added := _words_after(taken, texts) or _words_after(taken[-1:], texts[last:]):
        return [added]
    # The last line is corrected, which is news only while the caller has heard no answer to it.
    return texts[last + 1 :] or ([] if is_answered else texts[-1:])


def _begins_with(texts: list[str], start: list[str]) -> bool:
    return letters("".join(texts)).startswith(letters("".join(start)))


def _words_after(start: list[str], texts: list[str]) -> str:
    """The words that follow `start`, if that is how `texts` begin."""
    words = words_of(" ".join(texts))
    count = count_heard(words, "".join(start))
    is_same = letters("".join(words[:count])) == letters("".join(start))
    return "".join(words[count:]) if is_same else ""
