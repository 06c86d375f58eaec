"""Every sample in the manual runs. A block with a title is a file, and the rest are one script."""

import asyncio
import logging
import os
import re
import runpy
import subprocess
import sys
import types
from pathlib import Path

import pytest

from toolspan.backends.discovery import installed_plugins
from toolspan.config import load_config

ROOT = Path(__file__).parents[1]
TUTORIAL = ROOT / "docs" / "adapters" / "tutorial.md"
OWN_LOOP = TUTORIAL.with_name("own-loop.md")
PAGES = [ROOT / "README.md", *sorted(set((ROOT / "docs").rglob("*.md")) - {TUTORIAL, OWN_LOOP})]
AS_A_SCRIPT = 'if __name__ == "__main__":\n    asyncio.run(main())'
BLOCK = re.compile(r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


def write_files(page):
    for _, title, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if title:
            Path(title).parent.mkdir(parents=True, exist_ok=True)
            Path(title).write_text(text, encoding="utf-8")


def run(*arguments, **variables):
    command = [sys.executable, "-m", *arguments]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_samples(page, tmp_path, monkeypatch, request, scripted_model):
    plugins = installed_plugins()
    if not all(backend.installed for backend in plugins.backends.values()):
        pytest.skip("the manual uses every SDK")
    if page.parent.name == "frameworks":
        pytest.importorskip(page.stem.replace("-", "_"))
    scripted_model.otherwise = "OK."
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("OPENAI_BASE_URL", scripted_model.url)
    monkeypatch.setenv("OPENAI_API_KEY", "scripted-key")
    monkeypatch.setenv("TOOLSPAN_MODEL__NAME", "scripted")
    monkeypatch.setitem(sys.modules, "sample", module := types.ModuleType("sample"))
    sys.modules.pop("shop", None)
    log = logging.getLogger("toolspan")  # A sample may set it up.
    monkeypatch.setattr(log, "handlers", [])
    request.addfinalizer(lambda: log.setLevel(logging.NOTSET))
    write_files(page)
    for language, title, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if language == "toml":
            Path("sample.toml").write_text(text, encoding="utf-8")
            for name, table in load_config(Path("sample.toml")).backends.items():
                plugins.backend(name).load().Settings.model_validate(table)
        elif language == "python" and not title:
            exec(compile(text, page.name, "exec"), vars(module))
            if AS_A_SCRIPT in text:
                asyncio.run(module.main())
    for file in Path().glob("*.py"):
        if file.name.startswith("test_"):
            run("pytest", file, "--toolspan-backend", "local")
        else:
            is_script = AS_A_SCRIPT in file.read_text(encoding="utf-8")
            runpy.run_path(str(file), run_name="__main__" if is_script else None)
    if Path("conversations").exists():
        run("toolspan", "simulate", "-b", "local", TOOLSPAN_APP="shop:app")


def test_the_adapter_tutorial_passes_the_suite(tmp_path, monkeypatch):
    pytest.importorskip("langchain_openai")
    monkeypatch.chdir(tmp_path)
    run("toolspan", "new-adapter", "langchain")
    write_files(TUTORIAL)
    monkeypatch.chdir("toolspan-langchain")
    run("hatchling", "build", "-t", "wheel")
    run("zipfile", "-e", *Path("dist").iterdir(), "../site")
    site = os.pathsep.join([str(tmp_path / "site"), os.environ.get("PYTHONPATH", "")])
    run("pytest", "-q", PYTHONPATH=site)
    clinic = ROOT / "examples" / "clinic"
    run("toolspan", "simulate", clinic, "-b", "langchain", "-b", "local", PYTHONPATH=site)


def test_the_own_loop_example_passes_the_suite(tmp_path, monkeypatch):
    pytest.importorskip("agents")
    monkeypatch.chdir(tmp_path)
    run("toolspan", "new-adapter", "runner", "--own-loop")
    monkeypatch.chdir("toolspan-runner")
    run("hatchling", "build", "-t", "wheel")
    run("zipfile", "-e", *Path("dist").iterdir(), "../site")
    site = os.pathsep.join([str(tmp_path / "site"), os.environ.get("PYTHONPATH", "")])
    # The example replaces only the stand-in, so a few rules are enough for that.
    run("pytest", "-q", "-k", "handoff or greeting", PYTHONPATH=site)
    monkeypatch.chdir(tmp_path)
    write_files(OWN_LOOP)
    card = Path("toolspan-runner/toolspan_runner/__init__.py")
    card.write_text(card.read_text().replace("CAPABILITIES)", 'CAPABILITIES, ["openai-agents"])'))
    monkeypatch.chdir("toolspan-runner")  # Its package comes first on the path.
    run("pytest", "-q", PYTHONPATH=site)


def test_the_capability_table_is_current():
    script = runpy.run_path(str(ROOT / "docs" / "capability_table.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["current_page"]()


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r"^.*/pytest.*$", (ROOT / "README.md").read_text("utf-8"), re.MULTILINE)
    assert command in (ROOT / ".ci" / "run").read_text().splitlines()
