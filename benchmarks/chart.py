"""Draw the first table of docs/performance.md as docs/images/wait.svg."""

import re
from html import escape
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
WIDTH, LEFT, TOP, ROW, BAR, PER_SECOND = 760, 270, 76, 46, 15, 68
COLOURS = {"LiveKit alone": "#9aa5b1", "toolspan": "#1f6feb"}
INK = "#1f2933"


def rows():
    """Each turn's name, and its seconds: the floor, the plain agent's and the app's."""
    page = (DOCS / "performance.md").read_text(encoding="utf-8")
    table = re.search(r"(?:^\|.*\n)+", page, re.MULTILINE)[0]
    for line in table.splitlines()[2:]:
        name, *cells = (each.strip() for each in line.strip("|").split("|"))
        yield name.replace("`", ""), [float(each.removesuffix(" s")) for each in cells[:3]]


def text(x, y, words, more=""):
    return f'<text x="{x:g}" y="{y:g}" {more}>{escape(words)}</text>'


def box(x, y, width, height, colour):
    return f'<rect x="{x:g}" y="{y:g}" width="{width:g}" height="{height:g}" fill="{colour}"/>'


def shapes(turns):
    title = "Seconds from the caller's last word to the first audio"
    yield text(16, 26, title, 'font-size="16" font-weight="bold"')
    for place, (name, colour) in enumerate([*COLOURS.items(), ("Floor", INK)]):
        x = LEFT + 130 * place
        yield box(x + 12, 45, 2, 14, colour) if colour == INK else box(x, 45, 14, 14, colour)
        yield text(x + 20, 57, name)
    for place, (name, (floor, *waits)) in enumerate(turns):
        y = TOP + ROW * place
        yield text(LEFT - 10, y + BAR + 5, name, 'text-anchor="end"')
        for top, seconds, colour in zip((y, y + BAR + 1), waits, COLOURS.values(), strict=True):
            yield box(LEFT, top, seconds * PER_SECOND, BAR, colour)
            yield text(LEFT + seconds * PER_SECOND + 6, top + 12, f"{seconds:.2f}")
        yield box(LEFT + floor * PER_SECOND - 2, y - 2, 2, 2 * BAR + 5, INK)


if __name__ == "__main__":
    turns = list(rows())
    height = TOP + ROW * len(turns)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" '
        f'font-family="sans-serif" font-size="12" fill="{INK}">',
        box(0, 0, WIDTH, height, "white"),
        *shapes(turns),
        "</svg>\n",
    ]
    (DOCS / "images" / "wait.svg").write_text("\n".join(lines), encoding="utf-8")
