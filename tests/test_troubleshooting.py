"""Each message that the troubleshooting page quotes is one that the source still gives."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "troubleshooting.md"
VARIES = "…"


def texts_in(file):
    """Its string literals, with a mark in place of each field of an f-string."""
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.JoinedStr):
            yield "".join(p.value if isinstance(p, ast.Constant) else VARIES for p in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def test_each_quoted_message_is_in_the_source():
    files = [file for top in ("core", "adapters", "contrib") for file in (ROOT / top).rglob("*.py")]
    source = "\n".join(text for file in files for text in texts_in(file))
    quoted = re.findall(r"^> (.*)$", PAGE.read_text(encoding="utf-8"), re.MULTILINE)
    assert quoted
    assert [message for message in quoted if message.strip("`") not in source] == []
