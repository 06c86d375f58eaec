"""The `toolspan` command."""

import io
import sys

from toolspan.cli.commands import cli
from toolspan.types.errors import ToolspanError


def main() -> None:
    """Exit with 0 when all is well, 1 when a check or simulation fails, and 2 on a mistake."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        cli(prog_name="toolspan")
    except ToolspanError as error:
        from toolspan.cli.terminal import complain

        complain(error)
        sys.exit(2)
