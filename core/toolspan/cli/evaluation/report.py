"""The HTML report. It is built as a tree, so no text can become markup, and it has no script."""

from collections.abc import Sequence
from importlib.resources import files
from xml.etree.ElementTree import Element, SubElement, tostring

from toolspan.cli.evaluation import summary
from toolspan.cli.evaluation.records import RunRecord, Step, TurnRecord
from toolspan.cli.evaluation.scores import Score
from toolspan.cli.terminal import call_text
from toolspan.serving.logs import printable

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_LABELS = {"speech": "agent", "call": "tool", "waiting_call": "waiting", "late_call": "late result"}


def html_report(scores: Sequence[Score], backend: str, threshold: float) -> str:
    page = Element("html", lang="en")
    head, body = _add(page, "head"), _add(page, "body")
    SubElement(head, "meta", charset="utf-8")
    SubElement(head, "meta", {"http-equiv": "Content-Security-Policy", "content": _POLICY})
    SubElement(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    _add(head, "title", "toolspan eval")
    _add(head, "style", (files(__package__) / "report.css").read_text(encoding="utf-8"))
    _add(body, "h1", "toolspan eval")
    about = f"Played on {backend}, with real tools. {threshold:.0%} of a file's runs must pass."
    _add(body, "p", about, "note")
    overview = _table(body, ("File", "Model", "Passed (95% interval)", "Outages", "Verdict"))
    for number, score in enumerate(scores):
        row = _add(overview, "tr")
        _add(_add(row, "td"), "a", score.file).set("href", f"#score-{number}")
        for text in (score.model, score.rate, score.rate.outages):
            _add(row, "td", str(text))
        _add(row, "td", score.verdict, score.verdict)
        _add_score(SubElement(body, "section", id=f"score-{number}"), score)
    return "<!doctype html>\n" + tostring(page, encoding="unicode", method="html")


def _add_score(section: Element, score: Score) -> None:
    _add(section, "h2", f"{score.file} on {score.model}")
    _add(section, "p", summary.totals(score), "note")
    table = _table(section, summary.HEADINGS)
    for cells in summary.rows(score):
        row = _add(table, "tr")
        for text in cells:
            _add(row, "td", text)
    for status, text in summary.problems(score):
        _add(section, "p", text, f"reason {status}")
    first_failed = next((run for run in score.runs if run.status == "failed"), None)
    for number, run in enumerate(score.runs, 1):
        details = SubElement(section, "details", {"open": ""} if run is first_failed else {})
        _add_run(details, number, run, score)


def _add_run(details: Element, number: int, run: RunRecord, score: Score) -> None:
    heading, last = _add(details, "summary", f"Run {number} "), len(run.turns) - 1
    place = f" in turn {last}" if last else " in the greeting"
    _add(heading, "span", run.status + ("" if run.status == "passed" else place), run.status)
    for turn, about in zip(run.turns, score.turns, strict=False):
        if about.turn or turn.steps or turn.reason:
            _add(details, "h3", f"Turn {about.turn}" if about.turn else "Greeting")
            if about.turn:
                row = _add(details, "div", style="step")
                _add(row, "span", "caller", "note")
                _add(row, "div", about.caller)
            _add_turn(details, turn)


def _add_turn(parent: Element, turn: TurnRecord) -> None:
    """The transcript, with each step's place in the turn's time beside it."""
    length = max([turn.seconds, 0.001, *(step.end for step in turn.steps)])
    for step in turn.steps:
        row = _add(parent, "div", style=f"step {step.kind}{' wrong' if step.went_wrong else ''}")
        _add(row, "span", _LABELS.get(step.kind, step.kind), "note")
        _add_words(_add(row, "div"), step)
        left, width = step.start / length, (step.end - step.start) / length
        bar = _add(_add(row, "div", style="track"), "div", style="bar")
        bar.set("style", f"left:min({left:.1%},100% - 3px);width:{width:.1%}")
        _add(row, "span", f"{step.start:.2f}-{step.end:.2f} s", "note time")
    if turn.reason:
        _add(parent, "p", turn.reason, f"reason {turn.status}")


def _add_words(cell: Element, step: Step) -> None:
    if step.kind.endswith("call"):
        _add(cell, "code", call_text(step.name, step.arguments).plain)
        _add(cell, "div", step.text, "result outage" if step.is_error else "result note")
    elif step.kind == "speech":
        _add(cell, "div", step.text)
    else:
        _add(cell, "div", f"{step.name} {step.text}".strip(), "note")


def _table(parent: Element, headings: Sequence[str]) -> Element:
    table = _add(_add(parent, "div", style="scroll"), "table")
    row = _add(table, "tr")
    for text in headings:
        _add(row, "th", text)
    return table


def _add(parent: Element, tag: str, text: str = "", style: str = "") -> Element:
    element = SubElement(parent, tag, {"class": style} if style else {})
    element.text = printable(text)
    return element
