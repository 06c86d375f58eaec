"""Rewrite the table in backends/index.md from the adapters' declarations."""

import re
from pathlib import Path

import toolspan_relay
from toolspan.backends import Capabilities
from toolspan.backends.discovery import installed_plugins

PAGE = Path(__file__).parent / "backends" / "index.md"
ORDER = ["livekit", "signalwire", "agno", "smallest", "local", "pipecat", "openai-agents", "mcp"]
RELAYS = toolspan_relay.toolspan_backends()
MARKS = {"native": "●", "emulated": "○", "absent": "–"}


def current_page():
    backends = [*map(installed_plugins().backend, ORDER), *RELAYS]
    declared = [each.capabilities for each in backends]
    rows = [["Feature", *(each.name for each in backends)], ["---", *[":-:"] * len(backends)]]
    for feature in Capabilities._fields:
        marks = [MARKS[getattr(each, feature)] for each in declared]
        rows.append([f"`{feature}`", *marks])
    meanings = "".join(f"| `{f}` | {Capabilities.meaning(f)} |\n" for f in Capabilities._fields)
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    table += f"\n| Feature | Meaning |\n| --- | --- |\n{meanings}"
    text = PAGE.read_text(encoding="utf-8")
    return re.sub(r"(?s)(<!-- generated.*?-->\n).*(<!-- end)", rf"\1\n{table}\n\2", text)


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
