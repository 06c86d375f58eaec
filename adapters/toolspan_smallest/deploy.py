"""What Smallest's hosting needs. Its CLI uploads a whole folder, and reads no ignore file."""

from toolspan.adapter import Deployment

_ENTRY = """\
import os
from pathlib import Path

from dotenv import load_dotenv

os.chdir(Path(__file__).parent)  # toolspan.toml is read from the current folder.
load_dotenv(".env")

$import_app

app = app.build("smallest", host="0.0.0.0", hosting_authenticates=True)

if __name__ == "__main__":
    app.run()
"""

DEPLOYMENT = Deployment(
    entry=("server.py", _ENTRY),
    next_steps=[
        "cd $folder",
        "# Smallest has no store for secrets. Put the keys that it may have in a .env here.",
        "smallestai agent-crew init",
        "smallestai agent-crew deploy --entry-point $entry",
        "smallestai agent-crew builds  # choose Make Live",
        "smallestai agent-crew doctor  # tools get placeholders while redaction is on",
    ],
)
