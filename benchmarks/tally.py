"""What a fault run counts."""

from collections import Counter
from dataclasses import dataclass

from checkout import CHARGED, UNKNOWN, UNSAVED, Charge


@dataclass
class Tally:
    """The ledger, against what the callers were told of each order and what userdata kept."""

    ledger: list[Charge]
    told: dict[str, str]
    stored: set[str]
    faults: Counter[str]
    retries: int
    sent_twice: int
    seconds: float

    @property
    def charged_twice(self):
        return _repeated(charge.order for charge in self.ledger)

    @property
    def charged_twice_under_one_key(self):
        """A payment provider that honours the key would have caught these."""
        keyed = {(charge.order, charge.key) for charge in self.ledger}
        return self.charged_twice - _repeated(order for order, _ in keyed)

    @property
    def lost(self):
        return self.reported(CHARGED) - self.stored

    def reported(self, outcome):
        return {order for order, told in self.told.items() if told == outcome}

    def report(self):
        unknown, ran = self.reported(UNKNOWN), {charge.order for charge in self.ledger}
        rows = {
            "Orders": len(self.told),
            "Charged twice": _listed(self.charged_twice),
            "Of those, under one key": len(self.charged_twice_under_one_key),
            "Acknowledged writes": len(self.reported(CHARGED)),
            "Of those, lost": _listed(self.lost),
            "Reported as charged but not saved": len(self.reported(UNSAVED)),
            "Of those, missing": len(self.reported(UNSAVED) - self.stored),
            "Reported as unknown": len(unknown),
            "Of those, charged": len(unknown & ran),
            **dict(sorted(self.faults.items())),
            "Retries": self.retries,
            "Requests sent twice at once": self.sent_twice,
            "Seconds": round(self.seconds),
        }
        return "\n".join(f"| {name} | {value} |" for name, value in rows.items())


def _repeated(orders):
    return {order for order, times in Counter(orders).items() if times > 1}


def _listed(orders):
    return f"{len(orders)}, such as {', '.join(sorted(orders)[:5])}" if orders else 0
