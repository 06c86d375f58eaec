"""Charge cards through two replicas while they and their store are killed, paused and restarted.

No order may be charged twice, and no acknowledged write may be lost. The run is a series of rounds.
In each, some callers pay for their orders, and the round's faults strike while they do.
It needs `redis-server` and PostgreSQL. It starts every server that it uses, and stops them.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import logging
import random
import shutil
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import harness  # noqa: F401  It turns the SDKs' telemetry off.
import httpx
from callers import RETRY_SECONDS, AgnoCaller, Balancer, SignalWireCaller, log
from checkout import CHARGED, FAILED, LIST_ORDERS, next_step, read_ledger
from servers import Postgres, Redis, Replica
from speed_signalwire import AUTH
from tally import Tally

from toolspan.testing import ScriptedModel, call

CALLERS, CHARGES = 8, 5  # The callers in a round, and the acknowledged charges of each.
ROUND_SECONDS = 240
PAST_THE_LEASE = 7  # A lock in Redis outlives its holder by 5 s.
OUTAGES = (0.3, 3, PAST_THE_LEASE)


class Setup(NamedTuple):
    """A backend and its store. A setting may use the store's `{url}` and the run's `{folder}`."""

    backend: str
    caller_type: type
    store_type: type
    settings: dict[str, str]


SIGNALWIRE = {"basic_auth": ":".join(AUTH), "secret": "s" * 32}
SQLITE = {"db": "sqlite:///{folder}/sessions.db"}
SETUPS = {
    "signalwire-redis": Setup(
        "signalwire", SignalWireCaller, Redis, SIGNALWIRE | {"store": "{url}"}
    ),
    "agno-postgres": Setup("agno", AgnoCaller, Postgres, {"db": "{url}"}),
    "agno-sqlite-redis": Setup("agno", AgnoCaller, Redis, SQLITE | {"store": "{url}"}),
}

REPLICA_FAULTS = {
    "kill -9": lambda replica: replica.restart(signal.SIGKILL),
    "SIGSTOP": lambda replica: replica.pause(PAST_THE_LEASE),
    "SIGTERM": lambda replica: replica.restart(signal.SIGTERM),
}
STORE_FAULTS = {
    "store restart": lambda store, seconds: store.restart(store.stop_signal, seconds),
    "store crash": lambda store, seconds: store.restart(store.crash_signal, seconds),
    "store pause": lambda store, seconds: store.pause(seconds),
}


def random_rounds(count, seed):
    """The faults of each round: every kind alone, and a replica's together with the store's."""
    alone = [(kind,) for kind in REPLICA_FAULTS | STORE_FAULTS]
    together = list(itertools.product(REPLICA_FAULTS, STORE_FAULTS))
    chance, rounds = random.Random(seed), []
    while len(rounds) < count:
        rounds += chance.sample(alone + together, len(alone + together))
    return rounds[:count]


def model_reply(request):
    step = next_step(request.messages)
    return step if isinstance(step, str) else [call(name, **given) for name, given in step]


async def paid_orders(caller):
    """A restarted server may refuse the first request, which it could have had before."""
    for _ in range(3):
        answer = await caller.say(LIST_ORDERS)
        if answer.startswith("["):
            return json.loads(answer.splitlines()[0])  # A redelivery is told more on a second line.
    raise RuntimeError(f"The orders of {caller.id} cannot be read: {answer}")


class FaultRun:
    """The callers and the faults, on servers that are already up."""

    def __init__(self, caller_type, balancer, store, ledger, seed):
        self.caller_type, self.balancer, self.store = caller_type, balancer, store
        self.ledger, self.seed = ledger, seed
        self.callers = []
        self.told = {}
        self.faults = Counter()

    async def play_round(self, number, kinds):
        chance = random.Random(f"{self.seed} {number}")
        ids = [f"{self.seed}-{number}-{n}" for n in range(CALLERS)]
        callers = [self.caller_type(self.balancer, id, random.Random(id)) for id in ids]
        self.callers += callers
        async with asyncio.timeout(ROUND_SECONDS), asyncio.TaskGroup() as group:
            nth = len(read_ledger(self.ledger)) + chance.randrange(CALLERS * CHARGES // 2)
            paying = [group.create_task(self.pay(caller)) for caller in callers]
            replica = await self.replica_at_work(nth, chance.uniform(0, 0.05), paying)
            for kind in kinds if replica else ():
                log.info("%s, with requests in flight on port %d", kind, replica.port)
                self.faults[kind] += 1
                if kind in REPLICA_FAULTS:
                    group.create_task(REPLICA_FAULTS[kind](replica))
                else:
                    group.create_task(STORE_FAULTS[kind](self.store, chance.choice(OUTAGES)))

    async def replica_at_work(self, nth, delay, paying):
        """The replica that makes the nth charge, at a moment when it has a request in flight."""
        while not all(task.done() for task in paying):
            await asyncio.sleep(0.005)
            if later := read_ledger(self.ledger)[nth:]:
                await asyncio.sleep(delay)
                for replica in self.balancer.replicas:
                    if replica.process.pid == later[0].pid and self.balancer.in_flight[replica]:
                        return replica
                nth += 1
        return None

    async def pay(self, caller):
        """Order one or two things at a time, until enough charges have been acknowledged.

        The caller asks again for an order that failed, and never for one that may be charged.
        """
        new_orders = (f"{caller.id}.{n}" for n in itertools.count())
        paid, failed = 0, []
        while paid < CHARGES:
            count = min(caller.chance.choice([1, 2]), CHARGES - paid)
            asked = failed or itertools.islice(new_orders, count)
            answer = json.loads(await caller.say(" ".join(asked)))
            log.info("Told %s", answer)
            self.told |= answer
            paid += list(answer.values()).count(CHARGED)
            failed = [order for order, outcome in answer.items() if outcome == FAILED]
            if set(answer.values()) != {CHARGED}:
                await asyncio.sleep(RETRY_SECONDS)

    async def stored_orders(self):
        """Ask a new process, so that nothing comes from a replica's memory."""
        for replica in self.balancer.replicas:
            await replica.stop(signal.SIGKILL)
        await self.balancer.replicas[0].start()
        stored = set()
        for at in range(0, len(self.callers), CALLERS):
            asking = map(paid_orders, self.callers[at : at + CALLERS])
            async with asyncio.timeout(ROUND_SECONDS):
                stored.update(*await asyncio.gather(*asking))
        return stored


async def run(setup, rounds, seed, folder):
    """Start the servers, play the rounds and count. The ledger and the logs go in `folder`."""
    backend, caller_type, store_type, settings = setup
    ledger = folder / "ledger"
    ledger.touch()
    async with contextlib.AsyncExitStack() as stack:
        model = stack.enter_context(ScriptedModel(otherwise=model_reply))
        store = stack.enter_context(store_type(folder))
        await store.start()
        variables = {
            "LEDGER": str(ledger),
            "TOOLSPAN_MODEL__NAME": "scripted",
            "TOOLSPAN_MODEL__BASE_URL": model.url,
            "TOOLSPAN_MODEL__API_KEY": "scripted",
        }
        given = {key: text.format(url=store.url, folder=folder) for key, text in settings.items()}
        replicas = [
            stack.enter_context(Replica("checkout:app", backend, given, folder / name, variables))
            for name in ("replica-1.log", "replica-2.log")
        ]
        await asyncio.gather(*(replica.start() for replica in replicas))
        unpooled = httpx.Limits(max_keepalive_connections=0)
        auth = AUTH if backend == "signalwire" else None
        http = httpx.AsyncClient(auth=auth, limits=unpooled, trust_env=False)
        balancer = Balancer(replicas, await stack.enter_async_context(http))

        playing = FaultRun(caller_type, balancer, store, ledger, seed)
        began = time.perf_counter()
        for number, kinds in enumerate(rounds):
            await playing.play_round(number, kinds)
        traffic = (balancer.retries, balancer.sent_twice, time.perf_counter() - began)
        stored = await playing.stored_orders()
        assert not model.faults, model.faults
        return Tally(read_ledger(ledger), playing.told, stored, playing.faults, *traffic)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--setup", choices=SETUPS, action="append", help="default: all of them")
    parser.add_argument("--rounds", type=int, default=25, help=f"{CALLERS * CHARGES} charges each")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    log.setLevel(logging.INFO)
    log.propagate = False
    has_failed = False
    for name in options.setup or SETUPS:
        folder = Path(tempfile.mkdtemp(prefix="toolspan-faults-"))
        print(f"{name}: the logs are in {folder}, and are kept if it fails.", flush=True)
        log.handlers = [logging.FileHandler(folder / "callers.log")]
        log.handlers[0].setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        rounds = random_rounds(options.rounds, options.seed)
        tally = asyncio.run(run(SETUPS[name], rounds, options.seed, folder))
        print(tally.report(), flush=True)
        if tally.charged_twice or tally.lost:
            has_failed = True
        else:
            shutil.rmtree(folder)
    raise SystemExit(has_failed)


if __name__ == "__main__":
    main()
