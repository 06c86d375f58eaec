"""Every command's arguments and help. Each imports its work only when it runs."""

from pathlib import Path
from typing import Annotated

import typer

cli = typer.Typer(
    help="Write an agent's tools, state and handoffs once. Run them on any platform.",
    epilog="Example: toolspan init shop, then toolspan simulate shop",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

ProjectPath = Annotated[
    Path | None, typer.Argument(help="toolspan.toml or its folder. The default is the nearest one.")
]
ConversationPaths = Annotated[
    list[Path] | None,
    typer.Argument(help="A project, or conversation files. The default is this folder."),
]
OneBackend = Annotated[str | None, typer.Option("--backend", "-b", help="Overrides config.")]
Backends = Annotated[
    list[str] | None,
    typer.Option("--backend", "-b", help="Repeatable. The default is every installed backend."),
]
Json = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        typer.echo(f"toolspan {version('toolspan')}")
        raise typer.Exit


@cli.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@cli.command(epilog="Example: toolspan init shop --deploy livekit")
def init(
    folder: Annotated[Path, typer.Argument(help="Where to write it.")] = Path(),
    deploy: Annotated[
        str | None,
        typer.Option(metavar="BACKEND", help="Add a deploy's files, also to an existing project."),
    ] = None,
) -> None:
    """Write a small project, with a conversation file and a test."""
    if deploy is None:
        from toolspan.cli.scaffold import start_project

        start_project(folder)
    else:
        from toolspan.cli.deploy.command import write_deploy

        write_deploy(folder, deploy)


@cli.command(epilog="Example: toolspan simulate examples/clinic -b livekit -b agno")
def simulate(paths: ConversationPaths = None, backend: Backends = None, json: Json = False) -> None:
    """Play conversation files on each backend, and compare."""
    from toolspan.cli.simulate.command import run

    raise typer.Exit(0 if run(paths or [], backend or [], json) else 1)


@cli.command("eval", epilog="Example: toolspan eval --runs 20 --threshold 0.9 --html report.html")
def evaluate(
    paths: ConversationPaths = None,
    backend: OneBackend = None,
    model: Annotated[
        list[str] | None, typer.Option(help="Repeatable. Another model at the same endpoint.")
    ] = None,
    runs: Annotated[int, typer.Option(min=1, help="How often to play each file.")] = 5,
    concurrency: Annotated[int, typer.Option(min=1, help="How many runs go at a time.")] = 4,
    threshold: Annotated[
        float, typer.Option(min=0, max=1, help="The share of each file's runs that must pass.")
    ] = 1.0,
    ignore: Annotated[
        list[str] | None,
        typer.Option(metavar="TOOL.ARGUMENT", help="Repeatable. Do not compare this argument."),
    ] = None,
    html: Annotated[Path | None, typer.Option(help="Write a report with transcripts.")] = None,
    json: Json = False,
) -> None:
    """Play conversation files against the real model. Tools really run."""
    from toolspan.cli.evaluation.command import Options, run

    options = Options(backend, model or [], runs, concurrency, threshold, ignore or [], html, json)
    raise typer.Exit(run(paths or [], options))


@cli.command(epilog="Example: toolspan chat -b smallest --save conversations/refund.yaml")
def chat(
    path: ProjectPath = None,
    backend: OneBackend = None,
    model: Annotated[str | None, typer.Option(help="Another model at the same endpoint.")] = None,
    caller: Annotated[str | None, typer.Option(help="The phone number to call from.")] = None,
    save: Annotated[Path | None, typer.Option(help="Write a new file for simulate.")] = None,
) -> None:
    """Talk to the configured model through a backend."""
    from toolspan.cli.chat import run

    raise typer.Exit(0 if run(path, backend, model, caller, save) else 1)


@cli.command(epilog="Example: toolspan inspect -b signalwire")
def inspect(
    path: ProjectPath = None,
    backend: OneBackend = None,
    mermaid: Annotated[bool, typer.Option("--mermaid", help="Print the graph as Mermaid.")] = False,
    json: Json = False,
) -> None:
    """Show agents, tools and handoffs as the model will see them."""
    from toolspan.cli.inspect import run

    run(path, backend, mermaid, json)


@cli.command(epilog="Example: toolspan check --production -b signalwire")
def check(
    path: ProjectPath = None,
    backend: Backends = None,
    production: Annotated[
        bool,
        typer.Option("--production", help="Add the configured backend's credentials and store."),
    ] = False,
    secrets: Annotated[
        bool, typer.Option("--secrets", help="Check only that toolspan.toml holds no secret.")
    ] = False,
    json: Json = False,
) -> None:
    """Say whether the app will run on each backend."""
    from toolspan.cli.check.command import check_secrets, run

    if secrets and (backend or production or json):
        raise typer.BadParameter("it takes no other option.", param_hint="--secrets")
    if secrets:
        return check_secrets(path)
    raise typer.Exit(0 if run(path, backend or [], production, json) else 1)


@cli.command(epilog="Example: toolspan serve -b signalwire --port 3000")
def serve(
    path: ProjectPath = None,
    backend: OneBackend = None,
    host: Annotated[str | None, typer.Option(help="The default is loopback.")] = None,
    port: Annotated[int | None, typer.Option(help="Overrides config.")] = None,
    workers: Annotated[int | None, typer.Option(help="Server processes.")] = None,
) -> None:
    """Run the app the way that its platform expects."""
    from toolspan.cli.serve import run

    flags = {"host": host, "port": port, "workers": workers}
    run(path, backend, {name: value for name, value in flags.items() if value is not None})


@cli.command(epilog="Example: toolspan backends --json")
def backends(json: Json = False) -> None:
    """List the adapters, their SDKs and their capabilities."""
    from toolspan.cli.backends import run

    run(json)


@cli.command(epilog="Example: toolspan new-adapter acme")
def new_adapter(
    name: Annotated[str, typer.Argument(help="The backend's name.")],
    own_loop: Annotated[
        bool, typer.Option("--own-loop", help="For a framework that runs its own tool loop.")
    ] = False,
) -> None:
    """Write ./toolspan-NAME: a working adapter and its tests."""
    from toolspan.cli.scaffold import write_adapter

    write_adapter(name, own_loop)
