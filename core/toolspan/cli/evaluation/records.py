"""What one run of a conversation file leaves behind. It is plain data, to cross processes."""

from dataclasses import dataclass, field
from typing import Any, Literal

Status = Literal["passed", "failed", "outage"]


@dataclass
class Step:
    """One thing that happened in a turn. Times are seconds since the turn began."""

    kind: Literal["model", "speech", "call", "waiting_call", "late_call", "handoff"]
    start: float
    end: float
    name: str = ""
    """The model, the tool, or the agent that took over."""
    text: str = ""
    """The words, the result, or what cut a request short."""
    arguments: Any = None
    is_error: bool = False
    is_broken: bool = False
    """Whether the tool timed out or met an exception."""
    refused_by_platform: bool = False
    went_wrong: bool = False
    """Whether this is the first step that the file does not allow."""


@dataclass
class TurnRecord:
    """One turn, or the greeting. `reason` says why it did not pass."""

    status: Status = "passed"
    reason: str = ""
    seconds: float = 0.0
    steps: list[Step] = field(default_factory=list)
    input_tokens: int | None = None
    output_tokens: int | None = None


@dataclass
class RunRecord:
    """The greeting, and then each turn up to the first that did not pass."""

    turns: list[TurnRecord]

    @property
    def status(self) -> Status:
        return self.turns[-1].status
