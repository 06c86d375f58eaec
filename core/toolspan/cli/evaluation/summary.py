"""A score in words and as a table, for the terminal and the HTML report."""

from collections.abc import Iterator

from rich import box
from rich.table import Column, Table

from toolspan.cli.evaluation.scores import Score
from toolspan.cli.terminal import console, line, plain

HEADINGS = ("Turn", "Passed (95% interval)", "First word", "Median", "Slowest", "Tokens")
VERDICT_STYLES = {"passed": "bold green", "failed": "bold red", "inconclusive": "bold yellow"}


def show(score: Score) -> None:
    line("")
    line(plain(f"{score.file} on {score.model}", "bold"))
    figures = (Column(each, justify="right", no_wrap=True) for each in HEADINGS[2:])
    table = Table(
        Column(HEADINGS[0], overflow="fold"),
        Column(HEADINGS[1], no_wrap=True),
        *figures,
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
    )
    for row in rows(score):
        table.add_row(*map(plain, row))
    console.print(table)
    for status, text in problems(score):
        line(plain(" ".join(text.splitlines()), "red" if status == "failed" else "yellow"))
    line(plain(f"{score.verdict.capitalize()}.", VERDICT_STYLES[score.verdict]), totals(score))


def rows(score: Score) -> Iterator[list[str]]:
    has_greeting = any(run.turns[0].steps or run.turns[0].reason for run in score.runs)
    for turn in score.turns[0 if has_greeting else 1 :]:
        times = (turn.first_word_seconds, turn.seconds, turn.slowest_seconds)
        tokens = _tokens(turn.input_tokens, turn.output_tokens)
        title = f"{turn.turn}. {turn.caller}" if turn.turn else turn.caller
        yield [title, str(turn.rate), *map(duration, times), tokens]


def problems(score: Score) -> Iterator[tuple[str, str]]:
    """Each way in which runs first went wrong: the status, and a line about it."""
    for turn in score.turns:
        place = f"Turn {turn.turn} (line {turn.line})" if turn.turn else "Greeting"
        for reason, count in turn.failures.items():
            yield "failed", f"{place}, {counted(count, 'run')}: {reason}"
        for reason, count in turn.outages.items():
            yield "outage", f"{place}, {counted(count, 'outage')}: {reason}"


def totals(score: Score) -> str:
    sentences = [f"Whole conversations: {score.rate}."]
    if score.rate.outages:
        sentences.append(f"Not counted: {counted(score.rate.outages, 'outage')}.")
    if score.input_tokens is not None:
        sentences.append(f"Tokens: {score.input_tokens:,} in, {score.output_tokens:,} out.")
    if others := [each for each in score.answered_by if each != score.model]:
        sentences.append(f"Agents' own models also answered: {', '.join(others)}.")
    return " ".join(sentences)


def duration(seconds: float | None) -> str:
    return "-" if seconds is None else f"{seconds:.2f} s"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def _tokens(read: float | None, written: float | None) -> str:
    return "-" if read is None else f"{read:.0f}/{written:.0f}"
