import contextlib
import sqlite3
import sys
from pathlib import Path

import pytest

from toolspan.testing import call


@pytest.fixture
def app(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "examples" / "clinic")
    monkeypatch.setenv("CLINIC_DB", str(tmp_path / "clinic.db"))
    sys.modules.pop("clinic", None)
    return __import__("clinic").app


def rows(tmp_path, query):
    with contextlib.closing(sqlite3.connect(tmp_path / "clinic.db")) as database:
        return database.execute(query).fetchall()


async def test_a_confirmed_payment_a_person_and_a_summary(
    app, toolspan_backend, scripted_model, tmp_path
):
    pay = call("pay", dollars="15.50")
    scripted_model.add(call("identify"), call("submit_identify", answer={"born": "1984-03-09"}))
    scripted_model.add(call("to_billing"), pay, "Shall I?")
    scripted_model.add(pay, pay, call("to_a_person"))
    scripted_model.otherwise = "One moment."
    async with app.chat(toolspan_backend, model=scripted_model.model, caller="+15550100") as chat:
        await chat.send("I would like to pay some of my bill.")
        assert not rows(tmp_path, "SELECT * FROM payments")
        turn = await chat.send("Yes, and then a person.")
        assert chat.transferred_to == (None if turn.calls[-1].is_error else "+15550199")
    assert rows(tmp_path, "SELECT owes_cents FROM patients WHERE id = 1001") == [(2450,)]
    assert rows(tmp_path, "SELECT summary FROM summaries") == [
        ("patient 1001: booked 0, paid 15.50",)
    ]
