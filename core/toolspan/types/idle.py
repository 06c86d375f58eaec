"""What happens when the caller says nothing."""

from dataclasses import dataclass

from toolspan.types.checks import check_seconds, check_type


@dataclass(frozen=True)
class Idle:
    """Nudge a silent caller once, and then hang up.

    Attributes:
        after: Seconds of silence before the nudge.
        instructions: What the model is asked to say.
        hang_up_after: Seconds of further silence before hanging up. With None the call goes on.
    """

    after: float = 10.0
    instructions: str = "The caller has gone quiet. Ask briefly whether they are still there."
    hang_up_after: float | None = None

    def __post_init__(self) -> None:
        check_seconds("Idle(after=)", self.after)
        check_type("Idle(instructions=)", self.instructions, str, "text")
        if self.hang_up_after is not None:
            check_seconds("Idle(hang_up_after=)", self.hang_up_after)
