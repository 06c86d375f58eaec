"""`toolspan serve`."""

from pathlib import Path
from typing import Any

from toolspan.cli.project import Project
from toolspan.serving.logs import log_to_stderr


def run(path: Path | None, backend: str | None, flags: dict[str, Any]) -> None:
    _, adapter, plan = Project(path, quiet=False).load_app().prepare(backend, flags)
    log_to_stderr()
    adapter.serve(adapter.build(plan))
