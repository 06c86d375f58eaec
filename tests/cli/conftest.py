import os
import subprocess
import sys

import pytest


@pytest.fixture
def toolspan(tmp_path):
    """Runs the real command in an empty folder."""

    def run(*arguments, stdin="", traceback=False, **variables):
        result = subprocess.run(
            [sys.executable, "-m", "toolspan", *map(str, arguments)],
            cwd=tmp_path,
            input=stdin,
            env=os.environ | {"COLUMNS": "200", "PYTHONUTF8": "1"} | variables,
            capture_output=True,
            encoding="utf-8",
            check=False,
        )
        assert ("Traceback" in result.stderr) == traceback, result.stderr
        return result

    return run


@pytest.fixture
def shop(tmp_path):
    """The project that `init` writes, in that folder."""
    from toolspan.cli.scaffold import write_project

    write_project(tmp_path)
    return tmp_path
