"""Approval by voice: the agent asks, the caller answers, and the model calls again."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from toolspan.calls.approval import Resolver
from toolspan.calls.digests import digest, leaves
from toolspan.context.session import LiveSession
from toolspan.tools.results import FINISHED
from toolspan.types.calls import ToolCall
from toolspan.types.context import Message
from toolspan.types.errors import ToolError

CONSENT_TURNS = 3  # The caller may ask a question or two before saying yes.

_CALL_AGAIN = "ask them to confirm. If they then agree, call it again with the same arguments."
_ASK = f"The tool has not run yet. Tell the caller exactly what it will do, and {_CALL_AGAIN}"
_REPEATED = "This very call was already confirmed and started, so it was not run a second time."
_ASK_AGAIN = f"{_REPEATED} Only if the caller wants it twice, tell them that and {_CALL_AGAIN}"


class _Question(NamedTuple):
    """A call that the caller is being asked about. Its arguments are kept as two digests."""

    tool: str
    sent: str
    validated: str
    turn: int

    def is_about(self, other: "_Question") -> bool:
        """It is the same call if either the model's arguments or the validated ones match."""
        is_same = self.sent == other.sent or self.validated == other.validated
        return self.tool == other.tool and is_same


class SpokenConfirmation:
    """See `spoken_confirmation`."""

    async def __call__(self, ctx: Any, call: ToolCall) -> bool:
        session, tool = ctx.session, f"{ctx.agent.name}.{call.name}"
        new = _Question(tool, call.digest, digest(leaves(call.arguments)), session.turn)
        pending, used = _recent(session, "confirmations"), _recent(session, "confirmed")
        if any(each.is_about(new) and _was_answered(each, session) for each in pending):
            session.notes["confirmations"] = [each for each in pending if not each.is_about(new)]
            session.notes["confirmed"] = [*used, new]
            return True
        ran_in = [each.turn for each in used if each.is_about(new)]
        if new.turn in ran_in:
            raise ToolError(_REPEATED)
        # Other arguments withdraw what was asked in earlier turns: the caller changed their mind.
        kept = [each for each in pending if each.tool != new.tool or each.turn == new.turn]
        session.notes["confirmations"] = list(dict.fromkeys([*kept, new]))
        raise ToolError(_ASK_AGAIN if ran_in else _ASK)


def _recent(session: LiveSession, note: str) -> list[_Question]:
    stored = map(_Question._make, session.notes.get(note, ()))
    return [each for each in stored if session.turn - each.turn <= CONSENT_TURNS]


def note_turn_end(session: LiveSession, closing_results: int) -> None:
    """A turn has run to its end. Its last step gave this many results, and wanted no reply."""
    session.closing_results[session.turn] = closing_results
    if _is_judged_at_turn_end(session) and (pending := _recent(session, "confirmations")):
        messages = _by_turn(session.own_history())[-1]
        asked = [each for each in pending if _asks(each, session.turn, messages, session)]
        session.notes["asked"] = list(dict.fromkeys([*_recent(session, "asked"), *asked]))


def _is_judged_at_turn_end(session: LiveSession) -> bool:
    """Nobody can cut a finished turn short here, and the next may be in another process."""
    return session.can("step_control") and not session.can("interruption")


def _was_answered(question: _Question, session: LiveSession) -> bool:
    """The caller has spoken since, and the agent did not fail or get cut off before it asked."""
    turns = session.turn - question.turn
    if not turns:
        return False
    if _is_judged_at_turn_end(session):
        return question in _recent(session, "asked")
    if not session.can("interruption"):
        return True  # The platform runs the conversation, and its adapter decides what a turn is.
    since = enumerate(_by_turn(session.history)[-turns - 1 : -1], question.turn)
    return any(_asks(question, turn, messages, session) for turn, messages in since)


def _by_turn(history: Sequence[Message]) -> list[list[Message]]:
    """What the agent and its tools added after each of the caller's lines."""
    turns: list[list[Message]] = [[]]
    for message in history:
        if message.role == "user":
            turns.append([])
        else:
            turns[-1].append(message)
    return turns


def _asks(question: _Question, turn: int, messages: list[Message], session: LiveSession) -> bool:
    """Whether a turn has a line that may be the question. A filler or an apology is none."""
    if turn == question.turn:
        messages = _since_refusal(messages, session)
    lines = _last_lines(messages, session.closing_results.get(turn, 0))
    return any(not _is_among(line, session.stock_lines) for line in lines)


def _is_among(heard: str, lines: Iterable[str]) -> bool:
    """Whether it is one of the lines, whole or cut short."""
    return any(line.startswith(heard.strip()) for line in lines)


def _last_lines(turn: list[Message], closing_results: int) -> Iterator[str]:
    """The agent's lines in the turn's last step. Earlier ones only led up to a call."""
    for message in reversed(turn):
        if message.role == "assistant":
            yield message.content
        elif not message.content.startswith(FINISHED):
            if not closing_results:
                return
            closing_results -= 1


def _since_refusal(turn: list[Message], session: LiveSession) -> list[Message]:
    """The turn without the model's words from before the refusal, such as "One moment".

    What middleware said stays. It stands before the refusal even if it was said in answer to that.
    """
    results = [index for index, each in enumerate(turn) if each.role == "tool"]
    refusals = [index for index in results if _CALL_AGAIN in turn[index].content]
    found = refusals[-1:] or results[:1]  # Middleware may have reworded the refusal.
    if not found:
        return []
    return [
        each
        for index, each in enumerate(turn)
        if index > found[0]
        or each.role == "tool"
        or _is_among(each.content, session.dictated_lines)
    ]


def spoken_confirmation() -> Resolver:
    """A resolver for `requires_confirmation` on calls, where the caller confirms by voice.

    The first call runs nothing and has the agent ask. The same call runs, once, if the model
    repeats it within the caller's next three turns. That is consent as the model reports it. It
    is not authorisation.
    """
    return SpokenConfirmation()
