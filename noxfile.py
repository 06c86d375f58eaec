"""The chores. `tox` runs the test matrix."""

import subprocess
import tempfile
from pathlib import Path

import nox

nox.options.default_venv_backend = "uv|virtualenv"
nox.options.sessions = ["lint", "types", "docs", "package"]

EVERYTHING = (
    ".[all,pipecat,openai-agents,twilio,elevenlabs,retell,"
    "mcp,langchain,pydantic-ai,redis,otel,testing,dev]"
)
REPACK = """
import pathlib, toolspan.cli.deploy.wheel
name, content = toolspan.cli.deploy.wheel.build_wheel()
pathlib.Path("repacked").mkdir()
pathlib.Path("repacked", name).write_bytes(content)
"""


@nox.session
def lint(session):
    """Style, and the layers of core."""
    session.install("ruff", "import-linter", "-e", ".")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("lint-imports")


@nox.session
def types(session):
    """Strict mypy on the source."""
    session.install("types-jsonschema", "types-pyyaml", "-e", EVERYTHING)
    session.run("mypy")


@nox.session
def docs(session):
    """Build the manual into site/. A broken link is an error."""
    session.install("mkdocs>=1.6,<2", "mkdocs-material", "mkdocstrings[python]", "ruff", "-e", ".")
    session.run("mkdocs", "build", "--strict")


@nox.session
def benchmarks(session):
    """Print the speed ratios. `-- wait`, `-- load`, `-- faults` or `-- speed_agno` runs those."""
    session.install("-e", EVERYTHING)
    for prefix in session.posargs or ["speed"]:
        for script in sorted(Path("benchmarks").glob(f"{prefix}*.py")):
            session.run("python", script)


@nox.session
def package(session):
    """Install from a wheel and from git, outside the checkout. Then try each deploy."""
    session.install("uv")
    checkout = Path.cwd()
    with tempfile.TemporaryDirectory() as folder, session.chdir(folder):
        session.run("uv", "build", "--quiet", "--out-dir", ".", checkout)
        sources = {"wheel": next(Path().glob("*.whl")), "git": f"git+{checkout.as_uri()}"}
        for name, source in sources.items():
            session.run("uv", "venv", "--quiet", name)
            session.run("uv", "pip", "install", "--quiet", "--python", name, source)
            toolspan = Path(name, "bin", "toolspan").absolute()
            for command in ("init", "simulate"):
                subprocess.run(
                    [toolspan, command, f"shop-{name}"], check=True, stdout=subprocess.DEVNULL
                )
        # The git installation packs itself as a deploy's wheel. Each deploy then starts from that.
        session.run(Path("git", "bin", "python").absolute(), "-c", REPACK, external=True)
        (wheel,) = Path("repacked").iterdir()
        tools = ("docker", "hypothesis", "pytest-timeout")
        session.install(f"{wheel.absolute()}[all,mcp,testing]", *tools)
    session.run("pytest", "-q", "tests/cli/clean_deploys.py")
