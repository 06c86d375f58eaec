import contextlib
import json
import os
import sqlite3
import subprocess
import sys
from collections import Counter
from pathlib import Path

from toolspan.backends.discovery import installed_plugins

TAKEAWAY = Path(__file__).parents[1] / "examples" / "takeaway"


def test_every_conversation_passes_and_leaves_its_records(tmp_path):
    command = [sys.executable, "-m", "toolspan", "simulate", "--json", TAKEAWAY]
    variables = os.environ | {"TAKEAWAY_DB": str(tmp_path / "shop.db")}
    result = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    played = {
        Path(each["file"]).stem: {
            name for name, run in each["backends"].items() if not run["skipped"]
        }
        for each in json.loads(result.stdout)["conversations"]
    }
    installed = {backend.name for backend in installed_plugins().ready()}
    assert played["order_and_pay"] == played["too_far"] == installed

    with contextlib.closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        calls = database.execute("SELECT end_reason, summary ->> 'outcome' FROM calls").fetchall()
        orders = database.execute("SELECT cents FROM orders").fetchall()
    assert orders == [(1800,)] * Counter(calls)["ended", "ordered"]
    assert len(orders) >= len(installed)
    assert Counter(calls)["idle", "no_order"] >= len(played["silent_caller"])
    assert Counter(calls)["transferred", "complaint"] >= len(played["complaint"])
