"""Approval by voice: the agent asks, the caller answers, and the model calls again."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from toolspan.calls.approval import Resolver
from toolspan.calls.digests import digest, leaves
from toolspan.context.last_step import LastStep
from toolspan.context.session import LiveSession
from toolspan.tools.results import FINISHED
from toolspan.types.calls import Outcome, ToolCall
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
        # Words that were said before this refusal cannot be its question, so the record restarts.
        if not session.last_steps.get(new.turn, LastStep()).has_refusal:
            session.last_steps[new.turn] = LastStep(has_refusal=True)
        raise ToolError(_ASK_AGAIN if ran_in else _ASK)


def _recent(session: LiveSession, note: str) -> list[_Question]:
    stored = map(_Question._make, session.notes.get(note, ()))
    return [each for each in stored if session.turn - each.turn <= CONSENT_TURNS]


def note_next_step(session: LiveSession) -> None:
    """The turn goes on, so what was said in this step only led up to a call."""
    if step := session.last_steps.get(session.turn):
        session.last_steps[session.turn] = LastStep(step.earlier, step.start)


def note_unfinished(session: LiveSession, words: str) -> None:
    """The model did not finish its reply, so its words may only have led up to a call."""
    session.last_steps.setdefault(session.turn, LastStep()).unfinished += (words.strip(),)


def note_new_reply(session: LiveSession) -> None:
    """The agent speaks up again with no new line, as when it asks if the caller is still there."""
    if _recent(session, "confirmations"):
        earlier = session.last_steps.get(session.turn, LastStep())
        session.last_steps[session.turn] = LastStep(earlier, len(_heard_by_turn(session)[-1]))


def note_turn_end(session: LiveSession, closing: Sequence[Outcome]) -> None:
    """A turn has run to its end. `closing` has the results that ended it by wanting no reply."""
    if not _recent(session, "confirmations"):
        return
    step = session.last_steps.setdefault(session.turn, LastStep())
    if closing:  # The history leaves out a result that has no text.
        step.closing_results = sum(bool(each.text) for each in closing)
    # Where nobody can cut a reply short it is judged now, as the next turn may be elsewhere.
    is_final = not session.can("interruption")
    if is_final and _asks(session, session.turn, _by_turn(session.own_history())[-1]):
        earlier = session.notes.get("asked", [])[-CONSENT_TURNS:]
        session.notes["asked"] = sorted({*earlier, session.turn})


def withdraw_question(session: LiveSession) -> None:
    """Whatever the latest turn asked did not reach the caller."""
    if session.turn in (asked := session.notes.get("asked", [])):
        asked.remove(session.turn)


def _was_answered(question: _Question, session: LiveSession) -> bool:
    """The caller has spoken since, and the agent did not fail or get cut off before it asked."""
    turns = range(question.turn, session.turn)
    if session.can("interruption"):
        heard = zip(reversed(turns), reversed(_heard_by_turn(session)[:-1]), strict=False)
        return any(_asks(session, turn, messages) for turn, messages in heard)
    if any(turn in session.notes.get("asked", ()) for turn in turns):
        return True
    # Without step control the platform runs the conversation, and its adapter says what a turn is.
    has_reply = any(turn not in session.dictated_turns for turn in turns)
    return has_reply and not session.can("step_control")


def _heard_by_turn(session: LiveSession) -> list[list[Message]]:
    kept = session.host.history_as_written()
    return _by_turn(session.own_history() if kept is None else kept)


def _by_turn(history: Sequence[Message]) -> list[list[Message]]:
    """What the agent and its tools added after each of the caller's lines."""
    turns: list[list[Message]] = [[]]
    for message in history:
        if message.role == "user":
            turns.append([])
        else:
            turns[-1].append(message)
    return turns


def _asks(session: LiveSession, turn: int, heard: list[Message]) -> bool:
    """Whether, for any reply in this turn, the caller heard the start of its last words."""
    step = session.last_steps.get(turn, LastStep())
    while not _step_asks(session, step, heard[step.start :]):
        if step.earlier is None:
            return False
        step, heard = step.earlier, heard[: step.start]
    return True


def _step_asks(session: LiveSession, step: LastStep, heard: list[Message]) -> bool:
    last_lines = _last_lines(heard, step.closing_results or 0)
    no_questions = (*session.stock_lines, *step.unfinished)
    lines = [each for each in last_lines if not _is_among(each, no_questions)]
    if step.dictated and step.closing_results is not None:
        if not session.can("interruption"):
            return True  # Nothing can cut the line off, so the caller has heard it.
        return any(_is_among(each, [step.dictated]) for each in lines)
    # The model's words in the step that was refused came before it knew that it had to ask.
    return bool(lines) and not step.has_refusal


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


def spoken_confirmation() -> Resolver:
    """A resolver for `requires_confirmation` on calls, where the caller confirms by voice.

    The first call runs nothing and has the agent ask. The same call runs, once, if the model
    repeats it within the caller's next three turns. That is consent as the model reports it. It
    is not authorisation.
    """
    return SpokenConfirmation()
