"""A few seeded rounds of the fault run in benchmarks/, on real replicas and stores."""

import importlib
import os
import shutil
from collections import Counter
from pathlib import Path

import pytest


@pytest.fixture
def faults(monkeypatch):
    for module in ("signalwire", "agno", "redis"):
        pytest.importorskip(module)
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    programs = ["redis-server", importlib.import_module("servers").postgres_program("initdb")]
    if not (all(map(shutil.which, programs)) or os.environ.get("CI")):
        pytest.skip("Redis or PostgreSQL is not installed")
    return importlib.import_module("faults")


@pytest.mark.parametrize(
    ("setup", "kinds"),
    [
        ("signalwire-redis", ("SIGSTOP", "store restart")),
        ("agno-postgres", ("kill -9", "store crash")),
    ],
    ids=["signalwire", "agno"],
)
async def test_faults_charge_nobody_twice_and_lose_no_write(faults, setup, kinds, tmp_path):
    tally = await faults.run(faults.SETUPS[setup], [kinds], 0, tmp_path)
    assert tally.faults == Counter(kinds)
    assert tally.retries or tally.reported("unknown"), "the faults disturbed nothing"
    assert len(tally.reported("charged")) == faults.CALLERS * faults.CHARGES
    assert (tally.charged_twice, tally.lost) == (set(), set())


async def test_the_run_catches_replicas_that_share_no_store(faults, tmp_path):
    unshared = faults.SETUPS["signalwire-redis"]._replace(settings=faults.SIGNALWIRE)
    tally = await faults.run(unshared, [()], 0, tmp_path)
    assert tally.charged_twice_under_one_key
    assert tally.lost
