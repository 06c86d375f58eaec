"""For platforms that send the whole transcript with each request for a reply.

That transcript has no tool calls, so the model's history is kept apart. The transcript only says
what the caller has added, and how much of the agent's last reply was heard.
"""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import dropwhile
from typing import Any

from toolspan.adapter import Message, Plan
from toolspan.adapter.helpers import as_correction, count_heard, letters, words_of
from toolspan.adapter.model import user_message
from toolspan_relay.call import RelayCall
from toolspan_relay.connection import BadFrame, Connection
from toolspan_relay.settings import RelaySettings

_ROLES = {"user": "user", "agent": "assistant"}
_BEGAN_ELSEWHERE = (
    "(From the system, not the caller: the lines above are from before this server took the call, "
    "and do not show tool calls. Tools may already have run, so repeat none without checking.)"
)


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
    """Each vendor's subclass opens its reply to a request, and then calls `take_request`."""

    def __init__(
        self, plan: Plan, settings: RelaySettings, key: str, connection: Connection
    ) -> None:
        super().__init__(plan, settings, key, connection)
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
        is_last_blank = bool(lines) and lines[-1] == ("user", "")
        lines = [line for line in lines if line.content.strip()]
        said, played = self._read(lines)
        if self.ended:  # The caller has talked over the goodbye.
            self.playout.stop()
            self.finish_reply()
            return
        if is_first and said:
            self._take_first_request(lines, played)
        elif said and self.barge_in():
            self._reply = []
            self.answer_caller(said, played + self._send_held())
        elif said:  # A tool has disallowed interruptions, so the last reply goes on.
            self._reply = [unheard := self._unheard(played)]
            self._send_held(unheard)
            self.answer_caller(said, None)
        elif is_last_blank and self.barge_in():  # A noise with no words.
            self._send_held()
        else:
            self._send_held(self._unheard(played))
            if self.is_cut_short and not is_last_blank:
                self.answer_caller("", None)
        if not self.turns:
            self.finish_reply()

    def _take_first_request(self, lines: Sequence[Message], played: str) -> None:
        """Its lines may include the platform's own greeting, or a start on another server."""
        greeting = "".join(self._reply)
        has_stopped = self.barge_in()
        self.is_cut_short = False
        self._reply = [unheard := "" if has_stopped else self._unheard(played)]
        held = self._send_held(unheard)
        # A first line that came before the greeting was sent has cut none of it off.
        is_greeting_cut = has_stopped and bool(greeting)
        began_elsewhere = _has_answer(lines, greeting)
        if greeting and len(self._taken) == 1 and not began_elsewhere:
            self.answer_caller(self._taken[0], played + held if is_greeting_cut else None)
            return
        last = max(place for place, line in enumerate(lines) if line.role == "user")
        is_answered = _has_answer(lines[last:], greeting)

        async def add_earlier_lines() -> None:
            history = self.conversation.history
            if is_greeting_cut:  # The transcript has as much of it as was heard.
                self.keep_only_heard(held)
            for role, content in lines if is_answered else lines[:last]:
                (history.add_user if role == "user" else history.add_assistant)(content)
            if began_elsewhere:
                history.extend([user_message(_BEGAN_ELSEWHERE)])

        self.after_turns(add_earlier_lines)
        if not is_answered:
            self.answer_caller(lines[last].content, None)

    def _send_held(self, unheard: str = "") -> str:
        """Begin the reply with `unheard`, and then the speech that was held, which is returned."""
        held, self._held = self._held, ""
        self._reply.append(held)
        if (unheard + held).strip():
            self.send_piece(unheard + held)
        return held

    def _unheard(self, played: str) -> str:
        words = words_of("".join(self._reply))
        return "".join(words[count_heard(words, played) :])

    def _read(self, lines: Sequence[Message]) -> tuple[str, str]:
        """What the caller has added, and what has played of the reply to the line before."""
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
        played = " ".join(content for role, content in since if role == "assistant")
        return " ".join(new), played


def _has_answer(lines: Sequence[Message], greeting: str) -> bool:
    """Whether the agent has said anything but its greeting after a line of the caller."""
    after = dropwhile(lambda line: line.role != "user", lines)
    return any(role != "user" and letters(text) not in letters(greeting) for role, text in after)


def _new_in_rewritten(taken: list[str], texts: list[str], *, is_answered: bool) -> list[str]:
    """What the caller has added, when the platform has changed lines that were already taken."""
    if _begins_with(taken, texts):  # The transcript is old, or only its line breaks have moved.
        return []
    last = min(len(taken), len(texts)) - 1
    # The caller went on. Lines may be joined or split, or else an earlier one may be corrected.
    if added := _words_after(taken, texts) or _words_after(taken[-1:], texts[last:]):
        return [added]
    # The last line is corrected, which is news only while the caller has heard no answer to it.
    return texts[last + 1 :] or ([] if is_answered else [as_correction(texts[-1])])


def _begins_with(texts: list[str], start: list[str]) -> bool:
    return letters("".join(texts)).startswith(letters("".join(start)))


def _words_after(start: list[str], texts: list[str]) -> str:
    """The words that follow `start`, if that is how `texts` begin."""
    words = words_of(" ".join(texts))
    count = count_heard(words, "".join(start))
    is_same = letters("".join(words[:count])) == letters("".join(start))
    return "".join(words[count:]) if is_same else ""
