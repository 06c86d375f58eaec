"""Asks the adapter what its platform needs, and writes that into the project."""

import os
import shlex
import sys
from pathlib import Path
from string import Template

from toolspan.backends.backend import Backend
from toolspan.backends.deployment import Deployment
from toolspan.backends.discovery import installed_plugins
from toolspan.cli import files
from toolspan.cli.deploy.config_secrets import refuse_secrets
from toolspan.cli.deploy.docker_ignore import packed_files
from toolspan.cli.deploy.dockerfile import dockerfile
from toolspan.cli.deploy.private_files import DATABASES, write_dockerignore
from toolspan.cli.deploy.requirements import declared_requirements, with_wheel
from toolspan.cli.deploy.wheel import build_wheel
from toolspan.cli.scaffold import write_project
from toolspan.cli.terminal import line, plain
from toolspan.config import FILE_NAME, Config, adapter_settings, load_config
from toolspan.serving.deployment import server_deployment
from toolspan.serving.settings import ServerSettings
from toolspan.types.errors import ConfigError


def write_deploy(project: Path, backend_name: str) -> None:
    """Write the deploy's files. A folder with no project gets the sample one first."""
    backend, file = installed_plugins().backend(backend_name), project / FILE_NAME
    sys.path.insert(0, str(project.absolute()))  # A setting may name one of the project's modules.
    deployment = _deployment(backend, load_config(file if file.exists() else None), file)
    if not file.exists():
        write_project(project)
    refuse_secrets(file)
    module, _, name = (load_config(file).app or "").partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), name)):
        raise ConfigError(f'{file} must name the app, as in app = "shop:app".')
    try:
        names = _write_files(project, backend, deployment, module, name)
    except (OSError, ValueError) as error:
        raise ConfigError(f"The deploy's files in {project} cannot be written: {error}") from None
    steps = [Template(each).safe_substitute(names) for each in deployment.next_steps]
    moving = [] if project == Path() else [f"cd {shlex.quote(str(project))}"]
    line("Next:")
    for step in [*moving, f"toolspan check --production --backend {backend.name}", *steps]:
        line(plain(f"  {step}", "bold"))


def _deployment(backend: Backend, config: Config, file: Path) -> Deployment:
    settings = adapter_settings(config, file, backend)
    deployment: Deployment | None = backend.load()(settings).deployment()
    if deployment:
        return deployment
    if isinstance(settings, ServerSettings):
        return server_deployment(backend.name, settings)
    raise ConfigError(
        f"The {backend.name} backend runs inside a program of your own, so it has no deploy."
    )


def _write_files(
    project: Path, backend: Backend, deployment: Deployment, module: str, name: str
) -> dict[str, str]:
    """Write them all, and give the names that the next steps use."""
    _write_requirements(project, backend, deployment)
    files.add_lines(project / ".gitignore", [".env", *DATABASES])
    heading = f"# From `toolspan init --deploy {backend.name}`, which keeps a file with this line."
    folder, names = project, {}
    if not deployment.command:
        write_dockerignore(project)
        folder = project / "dist" / backend.name
        packed = packed_files(project, files.read_lines(project / ".dockerignore"))
        files.copy_project(project, [each for each in packed if each.parts[0] != "dist"], folder)
    names["folder"] = os.path.relpath(folder, project)
    is_in_src = any((project / "src").glob(f"{module.partition('.')[0]}*"))
    if deployment.entry:
        entry, source = deployment.entry
        source = Template(source).safe_substitute(import_app=_import(module, name, is_in_src))
        names["entry"] = files.write_once(folder / entry, f"toolspan_{entry}", heading, source)
    if deployment.command:
        command = [Template(each).safe_substitute(names) for each in deployment.command]
        environment = {**deployment.environment, **({"PYTHONPATH": "src"} if is_in_src else {})}
        text = dockerfile(command, environment, deployment.build_commands)
        other_name = f"Dockerfile.{backend.name}"
        names["dockerfile"] = files.write_once(project / "Dockerfile", other_name, heading, text)
        write_dockerignore(project)  # Last, because it may have to name the files above.
    return names


def _write_requirements(project: Path, backend: Backend, deployment: Deployment) -> None:
    wheel, content = build_wheel()
    files.write(project / "vendor" / wheel, content)
    extra = [f"toolspan[{backend.extra}]"] if backend.extra else []
    declared = declared_requirements(project)
    lines = with_wheel(declared, f"vendor/{wheel}", [*extra, *deployment.requirements])
    files.write_lines(project / "requirements.txt", lines)
    for old in declared:
        if old not in lines:
            files.report("replaced", f"{old} with {lines[-1]}")


def _import(module: str, name: str, is_in_src: bool) -> str:
    statement = f"from {module} import {name}{'' if name == 'app' else ' as app'}"
    return f'import sys\n\nsys.path.insert(0, "src")\n{statement}' if is_in_src else statement
