"""`toolspan check`: will this app run there?"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from toolspan.app import App
from toolspan.backends.backend import Backend
from toolspan.backends.discovery import installed_plugins, normalised
from toolspan.backends.protocol import Adapter, Finding
from toolspan.cli.check.features import absent_features
from toolspan.cli.check.mistakes import mistakes
from toolspan.cli.check.storability import unstorable_state
from toolspan.cli.deploy.config_secrets import refuse_secrets
from toolspan.cli.project import Project, nearest_config
from toolspan.cli.terminal import line, plain, print_json, reporting
from toolspan.config import FILE_NAME, adapter_settings, load_config
from toolspan.runtime.plan import Plan
from toolspan.settings import ModelSettings
from toolspan.types.errors import ConfigError, ToolspanError


@reporting()
def run(path: Path | None, names: Sequence[str], production: bool, as_json: bool) -> bool:
    project = Project(path)
    app = project.load_app()
    _refuse_unknown_keys(project, app)
    if production and not names and project.config.backend:
        names = [project.config.backend]
    found = {each.name: _findings(app, each, production) for each in project.backends(app, names)}
    runs = {name: not any(each.is_error for each in findings) for name, findings in found.items()}
    if as_json:
        print_json(
            {
                name: {"runs": runs[name], "findings": [each._asdict() for each in findings]}
                for name, findings in found.items()
            }
        )
        return all(runs.values())
    for name, findings in found.items():
        line(
            plain(name, "bold"),
            plain("runs", "green") if runs[name] else plain("will not run", "red"),
        )
        for message, is_error in findings:
            line(plain("  error:", "red") if is_error else plain("  note:", "yellow"), message)
    return all(runs.values())


def check_secrets(path: Path | None) -> None:
    """Refuse a config that holds a secret. It imports no app, so it can run in an image's build."""
    if not (file := nearest_config(path)):
        raise ConfigError(f"There is no {FILE_NAME} here. Pass its path.")
    load_config(file)  # It explains a file that cannot be read.
    refuse_secrets(file)
    line(f"No secret is in {FILE_NAME}.")


def _refuse_unknown_keys(project: Project, app: App) -> None:
    """A misspelt key is a mistake in any backend's table, whichever backends are being checked."""
    for backend in installed_plugins().ready(app.backends):
        table = project.config.backends.get(normalised(backend.name))
        if table and table.keys() - backend.load().Settings.model_fields.keys():
            adapter_settings(project.config, project.file, backend)


def _findings(app: App, backend: Backend, production: bool) -> list[Finding]:
    findings: list[Finding] = []
    prepared = None
    try:
        prepared = app.prepare(backend, text_chat=True)
        findings += _examine(*prepared, production)  # Keeps what came before an error.
    except ToolspanError as error:
        if prepared is None and backend.installed and isinstance(error, ConfigError):
            raise  # A typo in config is a mistake, not a fact about a backend.
        findings.append(Finding(str(error), is_error=True))
    return list(dict.fromkeys(findings))


def _examine(
    backend: Backend, adapter: Adapter[Any], plan: Plan, production: bool
) -> Iterator[Finding]:
    yield from mistakes(plan, stores_state=not backend.capabilities.has("live_state"))
    yield from absent_features(plan, backend.capabilities)
    if not backend.capabilities.has("live_state"):
        yield from unstorable_state(plan)
    yield from adapter.check(plan, production)
    model = plan.model if isinstance(adapter.settings, ModelSettings) else None
    if production and model and not model.has_key and model.url.startswith("https:"):
        yield Finding("The model has no key. Set OPENAI_API_KEY or TOOLSPAN_MODEL__API_KEY.", True)
    adapter.build(plan)
