"""Each page's shell samples are run in order. Those that cannot run here are checked instead."""

import os
import re
import shlex
import tomllib
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distribution
from itertools import pairwise, zip_longest
from pathlib import Path

import pytest
import typer

from toolspan.backends.discovery import installed_plugins
from toolspan.cli.commands import cli
from toolspan.cli.scaffold import write_project
from toolspan.testing import ScriptedModel, call

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(
    r"(?:Add\s+this\s+to\s+`(?P<added_to>\S+)`:\s+)?"
    r'^ *```(?P<language>\w*)(?: title="(?P<title>.*?)")?\n(?P<text>.*?)^ *```'
    r"(?:\s+Save it as `(?P<saved_as>\S+)`)?",
    re.MULTILINE | re.DOTALL,
)
NOT_SHELL = ("python", "toml", "yaml", "json", "js", "text")
PAGES = {
    page.relative_to(ROOT).as_posix(): blocks
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    if (blocks := list(BLOCK.finditer(page.read_text(encoding="utf-8"))))
    and any(each["language"] not in NOT_SHELL for each in blocks)
}
FROM_A_CLONE = ("README.md", "docs/performance.md")
SERVERS = re.compile(r"(\w+=\S+ )*(toolspan serve|uvicorn)\b")
SIGNS_OF_SUCCESS = {"curl": '"status":"COMPLETED"', "swaig-test": "Added."}
RUNNABLE = re.compile(
    r"(\w+=\S+ )*(export|cd|echo|toolspan|uvicorn|swaig-test|pytest|python shop.py|curl 127.0.0.1:)"
)


def read_toml(path):
    return tomllib.loads(path.read_text(encoding="utf-8"))


def values_of(words, *options):
    return [value for option, value in pairwise(words) if option in options]


def assert_parses(app, words, folder):
    """The subcommands and options of a Typer program exist, and so do the paths."""
    command = typer.main.get_command(app)
    while hasattr(command, "commands"):
        command, words = command.commands[words[0]], words[1:]
    command.make_context(command.name, list(words))
    assert all((folder / word).exists() for word in words if "/" in word)


def check_install(terminal, words):
    assert words[1] == "install"
    for word in words[2:]:
        if word not in ("-q", "-e"):
            name, extras = re.fullmatch(r"(.+?)(?:\[(.*)\])?", word).groups("")
            if name.startswith((".", "/")):
                project = read_toml(terminal.folder / name / "pyproject.toml")["project"]
                known = project["optional-dependencies"]
            else:
                known = distribution(name).metadata.get_all("Provides-Extra", [])
            assert set(filter(None, extras.split(","))) <= set(known)


def check_venv(terminal, words):
    assert words[1:] == ["-m", "venv", ".venv"]


def check_help(terminal, words):
    """The program starts, and its help names each option."""
    known = re.findall(r"--?[\w-]+", terminal.run(f"{shlex.join(words)} --help"))
    assert {word for word in words if word.startswith("-")} <= set(known)


def check_adapter_tests(terminal, words):
    """test_docs.py installs these adapters, and runs the same command."""
    (folder,) = words[1:]
    assert list((terminal.folder / folder).glob("tests/test_*.py"))


def check_toolspan(terminal, words):
    assert_parses(cli, words[1:], terminal.folder)
    for name in values_of(words, "-b", "--backend"):
        assert (
            name in installed_plugins().backends or (terminal.folder / f"toolspan-{name}").exists()
        )


def check_nox(terminal, words):
    _, flag, session, *rest = words
    assert flag == "-s" and f"@nox.session\ndef {session}(" in (ROOT / "noxfile.py").read_text()
    assert rest[:1] in ([], ["--"])
    assert all(list(ROOT.glob(f"{session}/{prefix}*.py")) for prefix in rest[1:])


def check_image(terminal, words):
    for file in ("Dockerfile", *values_of(words, "--env-file", "--secrets-file")):
        assert (terminal.folder / file).is_file(), f"{shlex.join(words)} needs {file}"


def check_lk(terminal, words):
    """It is not a Python package, so the sample must match what `init --deploy` advised."""
    assert shlex.join(words) in terminal.printed
    check_image(terminal, words)


def check_smallest(terminal, words):
    from smallestai.cli.main import app

    assert_parses(app, words[1:], terminal.folder)
    assert (terminal.folder / "server.py").is_file()


NOT_RUN = {
    # These install packages, or need one that was just installed.
    r"pip ": check_install,
    r"python3 -m venv ": check_venv,
    r"pytest toolspan-": check_adapter_tests,
    r"toolspan simulate .* -b langchain": check_toolspan,
    # These need Docker or a vendor's service.
    r"docker (build -t agent \.|run --env-file \S+ agent)$": check_image,
    r"lk ": check_lk,
    r"smallestai ": check_smallest,
    # These take minutes.
    r"nox ": check_nox,
    r"python benchmarks/|pytest -n ": check_help,
}


def commands_in(block):
    lines = block["text"].replace(".venv/bin/", "").splitlines()
    if block["language"] == "console":  # The other lines are output.
        lines = [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
    return [each.strip() for line in lines if line.strip() for each in line.split(" && ")]


def enter(terminal, command):
    words = shlex.split(terminal.filled_in(command), comments=True)
    check = next((each for start, each in NOT_RUN.items() if re.match(start, command)), None)
    assert check or RUNNABLE.match(command), f"Add this to RUNNABLE or to NOT_RUN: {command}"
    if check:
        check(terminal, words)
    elif words[0] in ("export", "cd"):
        terminal.change(command)
    elif not SERVERS.match(command):
        assert SIGNS_OF_SUCCESS.get(words[0], "") in terminal.run(command)
    elif "mcp" in words:  # Its host talks to it over standard input, so it has no URL.
        ping = '{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n'
        assert '"result"' in terminal.run(command, ping)
    elif "LIVEKIT_URL" in terminal.variables:  # A worker needs a LiveKit server.
        check_toolspan(terminal, words)
    else:
        terminal.serve(command)


def save(block, following, folder):
    """Write the file that the page tells its reader to write, if this block is one."""
    name, text = block["title"] or block["saved_as"] or block["added_to"], block["text"]
    mode = "a" if block["added_to"] else "w"
    if block["language"] == "toml" and following and following["language"] not in NOT_SHELL:
        name, mode = "toolspan.toml", "w" if "app" in tomllib.loads(text) else "a"
    if name:
        with (folder / name).open(mode, encoding="utf-8") as file:
            file.write(text)


def take_the_order(request):
    """A model that does what the `init` project's conversation file scripts."""
    if not request.results:
        return (
            call("add_item", item="soup") if "One soup, please." in request.texts("user") else "OK."
        )
    if "That is all. What do I owe?" not in request.texts("user") or len(request.results) == 3:
        return "OK."
    return call("total" if "total" in request.tools else "to_checkout")


def follow(page, Terminal, folder, port, postgres_url):
    blocks = PAGES[page]
    folder.mkdir()
    if not any("shop.py" in each.groups() or "init shop" in each["text"] for each in blocks):
        write_project(folder)  # The page takes a project for granted.
    with ScriptedModel(otherwise=take_the_order) as model:
        terminal = Terminal(ROOT if page in FROM_A_CLONE else folder, model, port)
        terminal.stand_ins[r"postgresql://\S+"] = postgres_url
        with terminal.server:
            for block, following in zip_longest(blocks, blocks[1:]):
                if block["language"] not in NOT_SHELL:
                    for command in commands_in(block):
                        enter(terminal, command)
                elif page not in FROM_A_CLONE:
                    save(block, following, terminal.folder)


def test_shell_samples(Terminal, tmp_path, free_port, postgres_url):
    """Most of the time goes on starting Python, so several pages are followed at once."""
    if not all(backend.installed for backend in installed_plugins().backends.values()):
        pytest.skip("the manual uses every SDK")
    with ThreadPoolExecutor(min(os.cpu_count(), 4)) as threads:
        runs = {
            page: threads.submit(
                follow, page, Terminal, tmp_path / str(number), free_port(), postgres_url
            )
            for number, page in enumerate(PAGES)
        }
    if failures := {page: run.exception() for page, run in runs.items() if run.exception()}:
        raise ExceptionGroup(f"A sample failed in {', '.join(failures)}", [*failures.values()])


@pytest.mark.parametrize(
    "command",
    [
        "make deploy",
        "toolspan inspect --verbose",
        'pip install "/path/to/toolspan[livekid]"',
        "nox -s benchmarks -- nothing",
        "toolspan simulate /path/to/toolspan/examples/nothing -b langchain",
    ],
)
def test_a_wrong_sample_fails(command, Terminal, tmp_path, scripted_model):
    with pytest.raises(AssertionError):
        enter(Terminal(tmp_path, scripted_model, 0), command)


def test_a_samples_process_has_the_network_guard(Terminal, tmp_path, scripted_model):
    """The event is only announced, so nothing is looked up even if the guard is missing."""
    announce = "import sys; sys.audit('socket.getaddrinfo', 'shop.invalid')"
    with pytest.raises(AssertionError, match="A test tried to reach"):
        Terminal(tmp_path, scripted_model, 0).run(f'python -c "{announce}" || true')
