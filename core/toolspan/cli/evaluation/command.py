"""`toolspan eval`."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from rich.progress import MofNCompleteColumn, Progress

from toolspan.cli.conversation_files import check_names, find_files
from toolspan.cli.evaluation import summary
from toolspan.cli.evaluation.processes import Job, play_all
from toolspan.cli.evaluation.records import RunRecord
from toolspan.cli.evaluation.report import html_report
from toolspan.cli.evaluation.run import model_under_test
from toolspan.cli.evaluation.scores import Score, Verdict, score
from toolspan.cli.scenario import Scenario, read_scenario
from toolspan.cli.terminal import errors, line, plain, print_json, reporting
from toolspan.runtime.plan import Plan
from toolspan.types.capabilities import Capabilities
from toolspan.types.errors import ConfigError, suggest

EXIT_CODES: dict[Verdict, int] = {"failed": 1, "inconclusive": 3, "passed": 0}
"""The worst comes first."""


class Options(NamedTuple):
    """The command's flags."""

    backend: str | None
    models: Sequence[str]
    runs: int
    concurrency: int
    threshold: float
    ignored: Sequence[str]
    html: Path | None
    as_json: bool


@reporting()
def run(paths: Sequence[Path], options: Options) -> int:
    """Gives the exit code."""
    html = options.html.absolute() if options.html else None
    project, files = find_files(paths)
    scenarios, app = [read_scenario(each) for each in files], project.load_app()
    backend, _, plan = app.prepare(options.backend, text_chat=True)
    names: Sequence[str | None] = options.models or [None]
    models = list(dict.fromkeys(model_under_test(app, backend, each).name for each in names))
    _check_ignored(options.ignored, plan)
    scenarios = _playable(scenarios, plan, backend.capabilities)
    if html:  # Now, so that a bad path does not cost the runs.
        _write(html, "", "a")

    cases = [Job(each, backend.name, m, options.ignored) for each in scenarios for m in models]
    scores = []
    for case, runs in zip(cases, _play(cases, options), strict=True):
        path = case.scenario.path
        file = path.relative_to(project.folder) if path.is_relative_to(project.folder) else path
        scores.append(score(case.scenario, str(file), case.model, runs, options.threshold))
    verdict = next(each for each in EXIT_CODES if any(one.verdict == each for one in scores))
    if html:
        _write(html, html_report(scores, backend.name, options.threshold))
        _note(f"Wrote {html}", "dim")
    if options.as_json:
        head = {"verdict": verdict, "backend": backend.name, "threshold": options.threshold}
        print_json(head | {"results": [asdict(each) for each in scores]})
    else:
        _show(scores, verdict, options.threshold)
    return EXIT_CODES[verdict]


def _check_ignored(ignored: Sequence[str], plan: Plan) -> None:
    known = {f"{e.name}.{key}" for e in plan.tools for key in e.parameters.get("properties", ())}
    for name in ignored:
        if name not in known:
            raise ConfigError(f"--ignore {name}: no tool has that argument. {suggest(name, known)}")


def _playable(scenarios: list[Scenario], plan: Plan, capabilities: Capabilities) -> list[Scenario]:
    playable = []
    for scenario in scenarios:
        check_names(scenario, plan)
        if lacking := [each for each in scenario.needs if not capabilities.has(each)]:
            _note(f"Skipping {scenario.path.name}: {plan.backend} has no {', '.join(lacking)}.")
        else:
            playable.append(scenario)
    if not playable:
        raise ConfigError(f"No file can be played on {plan.backend}. Choose another with -b.")
    return playable


def _play(cases: list[Job], options: Options) -> list[list[RunRecord]]:
    """Each case's runs. The cases take turns, so that a slow minute hits all models alike."""
    jobs = cases * options.runs
    _note(
        f"Tools really run: the app holds {summary.counted(len(jobs), 'conversation')} with a real "
        f"model, up to {options.concurrency} at a time. Ctrl-C stops."
    )
    records: dict[int, RunRecord] = {}
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    progress = Progress(*columns, console=errors, transient=True)
    with progress, closing(play_all(jobs, options.concurrency)) as finished:
        records.update(progress.track(finished, len(jobs), description="Playing"))
    in_order = [records[index] for index in range(len(jobs))]
    return [in_order[index :: len(cases)] for index in range(len(cases))]


def _show(scores: list[Score], verdict: Verdict, threshold: float) -> None:
    for each in scores:
        summary.show(each)
    passed = sum(each.verdict == "passed" for each in scores)
    line("")
    text = f"{passed} of {len(scores)} met the threshold of {threshold:.0%}."
    line(plain(text, summary.VERDICT_STYLES[verdict]))


def _note(text: str, style: str = "yellow") -> None:
    errors.print(plain(text, style), soft_wrap=True)


def _write(path: Path, text: str, mode: str = "w") -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)  # It holds what real tools returned.
        with path.open(mode, encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise ConfigError(f"{path} cannot be written: {error.strerror}.") from None
