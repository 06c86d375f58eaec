"""Redraw the README's picture: real `toolspan simulate` output on the `init` project."""

import contextlib
import io
import tempfile
from pathlib import Path

from toolspan.cli import scaffold
from toolspan.cli.simulate import command as simulate
from toolspan.cli.terminal import console

PICTURE = Path(__file__).absolute().parent / "images" / "simulate.svg"
FRAME = """<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>
.{unique_id}-matrix {{ font: {char_height}px "DejaVu Sans Mono", Menlo, Consolas, monospace; }}
.{unique_id}-title {{ font: bold 18px sans-serif; }}
{styles}
</style>
<defs>{lines}</defs>{chrome}
<g transform="translate({terminal_x}, {terminal_y})" class="{unique_id}-matrix">{matrix}</g>
</svg>
"""

if __name__ == "__main__":
    console.width, console.file = 96, io.StringIO()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        scaffold.write_project(Path())
        console.record = True
        assert simulate.run([], ["livekit", "signalwire", "agno", "smallest"], as_json=False)
    console.save_svg(str(PICTURE), title="toolspan simulate", code_format=FRAME)
