"""Approval by voice: the agent asks, the caller answers, and the model calls again."""

from collections.abc import Iterator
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
        asked, used = _recent(session, "confirmations"), _recent(session, "confirmed")
        if any(each.is_about(new) and _was_answered(each, session) for each in asked):
            session.notes["confirmations"] = [each for each in asked if not each.is_about(new)]
            session.notes["confirmed"] = [*used, new]
            return True
        ran_in = [each.turn for each in used if each.is_about(new)]
        if new.turn in ran_in:
            raise ToolError(_REPEATED)
        # Other arguments withdraw what was asked in earlier turns: the caller changed their mind.
        kept = [each for each in asked if each.tool != new.tool or each.turn == new.turn]
        session.notes["confirmations"] = list(dict.fromkeys([*kept, new]))
        raise ToolError(_ASK_AGAIN if ran_in else _ASK)


def _recent(session: LiveSession, note: str) -> list[_Question]:
    stored = map(_Question._make, session.notes.get(note, ()))
    return [each for each in stored if session.turn - each.turn <= CONSENT_TURNS]


def _was_answered(question: _Question, session: LiveSession) -> bool:
    """The caller has spoken since, and did not cut the agent off before it could ask."""
    turns = session.turn - question.turn
    if not (turns and session.can("interruption")):
        return bool(turns)
    by_turn: list[list[Message]] = [[]]
    for message in session.history:
        if message.role == "user":
            by_turn.append([])
        else:
            by_turn[-1].append(message)
    first, *later = by_turn[-turns - 1 : -1] or [[]]
    for turn, messages in enumerate([_after_refusal(first), *later], question.turn):
        for line in _possible_questions(messages, turn in session.finished_turns):
            # A filler or an apology asks nothing, whether it was heard whole or cut short.
            if not any(stock.startswith(line.strip()) for stock in session.stock_lines):
                return True
    return False


def _possible_questions(turn: list[Message], has_finished: bool) -> Iterator[str]:
    """The agent's lines. In a turn that was cut short, those before a call only led up to it."""
    for message in reversed(turn):
        if message.role == "assistant":
            yield message.content
        elif not (has_finished or message.content.startswith(FINISHED)):
            return


def _after_refusal(turn: list[Message]) -> list[Message]:
    """Words that came with the call, such as "One moment", stand before its refusal."""
    results = [index for index, each in enumerate(turn) if each.role == "tool"]
    refusals = [index for index in results if _CALL_AGAIN in turn[index].content]
    found = refusals[-1:] or results[:1]  # Middleware may have reworded the refusal.
    return turn[found[0] :] if found else []


def spoken_confirmation() -> Resolver:
    """A resolver for `requires_confirmation` on calls, where the caller confirms by voice.

    The first call runs nothing and has the agent ask. The same call runs, once, if the model
    repeats it within the caller's next three turns. That is consent as the model reports it. It
    is not authorisation.
    """
    return SpokenConfirmation()
