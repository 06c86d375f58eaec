"""What `init --deploy` writes. `clean_deploys.py` installs and starts it."""

import re
import sqlite3
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

from toolspan import ConfigError
from toolspan.cli.deploy.command import write_deploy
from toolspan.cli.deploy.docker_ignore import packed_files
from toolspan.cli.deploy.requirements import with_wheel
from toolspan.cli.deploy.wheel import build_wheel

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def restored_path(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def contents(folder):
    return {each: each.read_bytes() for each in folder.rglob("*") if each.is_file()}


def test_the_wheel_has_every_file_of_every_package(tmp_path):
    name, content = build_wheel()
    (tmp_path / name).write_bytes(content)
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    expected = {
        file.relative_to((ROOT / package).parent).as_posix()
        for package in settings["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
        for file in contents(ROOT / package)
        if file.suffix != ".pyc"
    }
    packed = zipfile.ZipFile(tmp_path / name).namelist()
    assert {each for each in packed if ".dist-info/" not in each} == expected


def test_smallests_own_packer_gets_the_wheel_and_nothing_private(shop):
    packer = pytest.importorskip("smallestai.cli.utils")
    private = [".env", "a/.env.local", "toolspan.db", "a/b.sqlite3", "tls.pem", "a/tokens.json"]
    private += ["conversations/saved.yaml", "tools/pyvenv.cfg", "tools/bin/python"]
    write(shop, dict.fromkeys([*private, "a/menu.json", "old.py"], "text"))
    write(shop, {".gitignore": "*.json\n!menu.json\nvendor/\n"})
    sqlite3.connect(shop / "calls").execute("create table calls (said)").connection.close()
    write_deploy(shop, "smallest")
    copy = shop / "dist" / "smallest"
    write(copy, {".smallestai/config.toml": "agent_id = '1'"})
    (shop / "old.py").unlink()
    write_deploy(shop, "smallest")
    assert set(zipfile.ZipFile(packer.create_zip_from_directory(copy)).namelist()) == {
        *("server.py", "shop.py", "test_shop.py", "pytest.ini", "toolspan.toml", "a/menu.json"),
        *("requirements.txt", f"vendor/{build_wheel()[0]}", ".gitignore"),
        ".smallestai/config.toml",
    }
    assert not (shop / "server.py").exists()  # So a deploy from there fails before it uploads.


def test_a_file_that_git_ignores_stays_out_even_if_it_is_made_later(shop):
    pytest.importorskip("mcp")
    write(shop, {".gitignore": "secrets.yaml\n/recordings/\n"})
    write_deploy(shop, "mcp")
    write(shop, {".gitignore": "secrets.yaml\n/recordings/\n!.keys.yaml\n", ".keys.yaml": "text"})
    write_deploy(shop, "mcp")
    write(shop, dict.fromkeys(["a/secrets.yaml", "recordings/1.wav", "menu.yaml"], "text"))
    packed = packed_files(shop, (shop / ".dockerignore").read_text().splitlines())
    assert [each.name for each in packed if each.suffix in (".yaml", ".wav")] == ["menu.yaml"]


def test_what_is_packed_is_what_git_keeps(shop):
    pytest.importorskip("mcp")
    ignored = ["list-1.csv", "b.tmp", "data/a.csv", "data/x/b.csv", "data/top.txt", "out/menu.json"]
    ignored += ["[old]/a.txt", "#notes", "logs/a/b.txt"]
    kept = ["list-a.csv", "a.tmp", "data/menu.csv", "data/x/top.txt", "menu.json", "top.txt"]
    write(shop, dict.fromkeys(ignored + kept, "text"))
    lines = "list-[0-9]*.csv\n[!a].tmp\nout/\n*.json\n!menu.json\n\\#notes\nlogs/**\nbin\\\n"
    write(shop, {".gitignore": lines, "data/.gitignore": "*.csv\n!menu.csv\n/top.txt\n"})
    write(shop, {"[old]/.gitignore": "*\n", "uploads/.gitignore": "*\n!.gitignore\n"})
    write_deploy(shop, "mcp")
    write(shop, {"uploads/later.wav": "text"})
    patterns = (shop / ".dockerignore").read_text().splitlines()
    packed = {each.as_posix() for each in packed_files(shop, patterns)}
    assert packed & {*ignored, *kept, "uploads/later.wav"} == set(kept)


def packed(project):
    patterns = (project / ".dockerignore").read_text().splitlines()
    return {each.as_posix() for each in packed_files(project, patterns)}


def git(folder, *arguments):
    return subprocess.check_output(["git", *arguments], cwd=folder, text=True).splitlines()


@pytest.mark.parametrize(
    "lines",
    [
        "data/** !data/a.json",
        "* !*/ !*.py !*.json",
        "*.csv !data/",
        "data/** !data/**/ *.csv",
        "data/* !data/raw/ *.csv vendor/",
        "data/ !*.json !*.env *.csv",
        "config/ *.csv",
    ],
)
def test_a_changed_gitignore_packs_what_git_keeps_and_no_secret(shop, lines):
    pytest.importorskip("mcp")
    names = {
        "data/a.json",
        "data/b.csv",
        "data/raw/c.py",
        "data/raw/d.csv",
        "pkg/config",
        "menu.py",
    }
    secrets = {".env", "data/prod.env", "data/raw/tls.key"}
    write(shop, dict.fromkeys(names | secrets, "text") | {".gitignore": "menu.py\n"})
    write_deploy(shop, "mcp")
    write(shop, {".gitignore": lines.replace(" ", "\n")})
    write_deploy(shop, "mcp")
    later = {"data/later.csv", "data/raw/later.csv"}
    write(shop, dict.fromkeys(later, "text"))
    git(shop, "init", "-q")
    kept = set(git(shop, "ls-files", "--others", "--exclude-standard"))
    assert packed(shop) & (names | later | secrets | {".git/config"}) == kept & (names | later)
    assert f"vendor/{build_wheel()[0]}" in packed(shop)


def test_a_repository_above_the_project_has_its_say(tmp_path):
    pytest.importorskip("mcp")
    project = tmp_path / "agent"
    write_deploy(project, "mcp")
    write(project, {".gitignore": "*.json\n", "menu.json": "", "a.json": "", "calls.csv": ""})
    write(tmp_path, {".gitignore": "*.csv\n"})
    git(tmp_path, "init", "-q")
    git(project, "add", "--force", "menu.json")
    write_deploy(project, "mcp")
    assert packed(project) & {"menu.json", "a.json", "calls.csv"} == {"menu.json"}


def test_a_file_that_git_keeps_is_named_if_it_is_left_out(shop, capsys):
    pytest.importorskip("mcp")
    write(shop, {"ca.pem": "", "menu.db": "", "a.py": "", ".gitignore": "*.py\n!a.py\n"})
    write(shop, {".dockerignore": "a.py\n"})
    write_deploy(shop, "mcp")
    assert "left out ca.pem" in capsys.readouterr().out
    with (shop / ".dockerignore").open("a") as file:
        file.write("!ca.pem\n")
    write_deploy(shop, "mcp")
    assert "ca.pem" not in capsys.readouterr().out
    assert packed(shop) & {"ca.pem", "menu.db", "a.py"} == {"ca.pem"}


def test_a_line_with_an_unclosed_bracket_matches_nothing(shop):
    pytest.importorskip("mcp")
    write(shop, {".gitignore": "Icon[\r]\nIcon[]\na[\n", "a": "", "Icon": ""})
    write_deploy(shop, "mcp")
    assert {"a", "Icon"} <= packed(shop)


def test_an_earlier_exception_that_is_overruled_is_named(shop, capsys):
    pytest.importorskip("mcp")
    write(shop, {".dockerignore": "!menu.db\n", "menu.db": ""})
    write_deploy(shop, "mcp")
    assert re.search(r"left out +menu.db", capsys.readouterr().out)


def test_an_entry_file_that_git_keeps_by_exception_is_packed(shop):
    pytest.importorskip("livekit.agents")
    write(shop, {".gitignore": "*\n!*.py\n"})
    write_deploy(shop, "livekit")
    assert {"agent.py", "shop.py", "toolspan.toml"} <= packed(shop)


@pytest.mark.parametrize("line", ["[z-a].txt", "[[:digit:]]*.csv"])
def test_a_line_that_docker_cannot_read_is_named(shop, line):
    pytest.importorskip("mcp")
    write(shop, {"data/.gitignore": line})
    with pytest.raises(ConfigError, match=r"data.\.gitignore cannot be written for Docker"):
        write_deploy(shop, "mcp")


def test_a_users_files_stay_and_a_second_run_changes_nothing(shop, capsys):
    pytest.importorskip("livekit.agents")
    own = {"agent.py": "shop = None\n", "Dockerfile": "FROM scratch\n"}
    write(shop, own | {"toolspan.toml": 'app = "agent:shop"', ".dockerignore": "notes"})
    write(shop, {"pyproject.toml": '[project]\ndependencies = ["stripe", "toolspan[otel]"]'})
    write_deploy(shop, "livekit")
    assert {name: (shop / name).read_text() for name in own} == own
    assert "from agent import shop as app" in (shop / "toolspan_agent.py").read_text()
    assert '"toolspan_agent.py", "start"' in (shop / "Dockerfile.livekit").read_text()
    assert (shop / ".dockerignore").read_text().startswith("notes\n")
    stripe, sdk, wheel = (shop / "requirements.txt").read_text().split()
    assert (stripe, sdk.partition("==")[0]) == ("stripe", "livekit-agents")
    assert wheel == f"./vendor/{build_wheel()[0]}[livekit,otel]"
    assert f"updated {shop / '.dockerignore'}" in capsys.readouterr().out
    with (shop / "Dockerfile.livekit").open("a") as file:
        file.write("EXPOSE 8081\n")
    before = contents(shop)
    write_deploy(shop, "livekit")
    assert contents(shop) == before


def test_the_entry_file_finds_an_app_under_src_from_any_folder(shop):
    pytest.importorskip("smallestai")
    (shop / "src").mkdir()
    (shop / "shop.py").rename(shop / "src" / "shop.py")
    write_deploy(shop, "smallest")
    code = "import runpy; print(runpy.run_path('dist/smallest/server.py')['app'].plan.model.name)"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=shop, text=True)
    assert f'name = "{printed.strip()}"' in (shop / "toolspan.toml").read_text()


def test_a_folder_of_the_users_is_not_taken_for_the_copy(shop):
    pytest.importorskip("smallestai")
    write(shop, {"dist/smallest/notes": "mine"})
    with pytest.raises(ConfigError, match="did not make it"):
        write_deploy(shop, "smallest")
    assert (shop / "dist/smallest/notes").exists()


@pytest.mark.parametrize(
    "old",
    [
        "toolspan[otel]>=0.1",
        "toolspan[otel] @ git+https://example.com/a/toolspan.git",
        "./wheels/toolspan-0.1.0-py3-none-any.whl[otel]",
        "-e ../toolspan[otel]",
    ],
)
def test_the_wheel_replaces_any_other_toolspan(old):
    others = ["toolspan-acme", "./toolspan/acme", "acme==1  # for a/toolspan"]
    lines = with_wheel([old, *others], "vendor/t.whl", ["toolspan[agno]", "acme==2"])
    assert lines == [*others, "./vendor/t.whl[agno,otel]"]


@pytest.mark.parametrize(
    ("setting", "variable"),
    [
        ('model.fallback.api_key = "hunter2"', "TOOLSPAN_MODEL__FALLBACK__API_KEY"),
        ('model.base_url = "https://example.com/v1?key=hunter2"', "TOOLSPAN_MODEL__BASE_URL"),
        ('backends.agno.db = "postgresql://a:hunter2@db/shop"', "TOOLSPAN_BACKENDS__AGNO__DB"),
        ('backends.signalwire.basic_auth = ["a", "hunter2"]', "SIGNALWIRE__BASIC_AUTH"),
    ],
)
def test_a_secret_in_the_config_stops_the_command(tmp_path, setting, variable):
    pytest.importorskip("smallestai")
    write(tmp_path, {"toolspan.toml": f'app = "shop:app"\n{setting}'})
    with pytest.raises(ConfigError, match=variable) as raised:
        write_deploy(tmp_path, "smallest")
    assert "hunter2" not in str(raised.value)
    assert list(contents(tmp_path)) == [tmp_path / "toolspan.toml"]


def test_a_secret_that_is_added_later_stops_the_image(toolspan, shop):
    assert toolspan("check", "--secrets").returncode == 0
    with (shop / "toolspan.toml").open("a") as file:
        file.write('api_key = "hunter2"\n')
    assert toolspan("check", "--secrets").returncode == 2


def test_a_backend_with_no_server_has_no_deploy(tmp_path):
    with pytest.raises(ConfigError, match="no deploy"):
        write_deploy(tmp_path, "local")
    assert not contents(tmp_path)
