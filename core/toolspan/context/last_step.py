"""What core saw of a turn's latest step, which the history alone does not tell."""

from dataclasses import dataclass


@dataclass
class LastStep:
    """Spoken confirmation reads this to tell its question from the words that led up to it."""

    earlier: "LastStep | None" = None
    """The last step of this turn's previous reply, if the agent has spoken up again since."""
    start: int = 0
    """How many messages the turn had when the agent spoke up again."""
    has_refusal: bool = False
    """Whether one of its calls was sent back to ask the caller."""
    unfinished: tuple[str, ...] = ()
    """The words of each reply or hold message that the model did not finish."""
    dictated: str = ""
    """The last line that the app's code had the agent say in it, after the first such refusal."""
    closing_results: int | None = None
    """If its calls ended the turn by wanting no reply, how many results they put in the history."""
