"""`toolspan backends`."""

from rich import box
from rich.table import Table

from toolspan.backends.discovery import installed_plugins
from toolspan.cli.terminal import console, line, plain, print_json
from toolspan.types.capabilities import Capabilities

_MARKS = {"native": ("●", "green"), "emulated": ("○", "cyan"), "absent": ("-", "dim")}


def run(as_json: bool) -> None:
    plugins = installed_plugins()
    rows = [
        {
            "name": each.name,
            "installed": (sdk := each.sdk_version()) is not None,
            "sdk": sdk or None,
            "install": each.install_command if sdk is None else None,
            "capabilities": each.capabilities._asdict(),
        }
        for each in plugins.backends.values()
    ]
    if as_json:
        print_json({"backends": rows, "problems": plugins.problems})
        return
    for row in rows:
        if row["installed"]:
            status = plain("installed", "green"), plain(row["sdk"] or "")
        else:
            status = plain("not installed:", "yellow"), plain(row["install"])
        line(plain(f"{row['name']:<14}", "bold"), *status)
    table = Table("feature", box=box.SIMPLE_HEAD, padding=(0, 0), caption_justify="left")
    table.caption = "● native   ○ emulated   - absent"
    table.columns[0].no_wrap = True
    for name in plugins.backends:
        table.add_column(plain(name), justify="center", overflow="fold")
    for feature in Capabilities._fields:
        support = (getattr(each.capabilities, feature) for each in plugins.backends.values())
        table.add_row(feature, *(plain(*_MARKS[each]) for each in support))
    console.print(table)
