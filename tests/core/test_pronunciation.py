"""Respelling words in text that comes whole, or in pieces."""

from itertools import combinations

import pytest

from toolspan.adapter.helpers import Pronouncer

WORDS = {
    "Nguyen": "win",
    "win": "wynn",
    "New York": "noo york",
    "York Road": "yr",
    "C++": r"\1 cee",
}


@pytest.mark.parametrize(
    ("written", "spoken"),
    [
        ("Dr NGUYEN, to win", "Dr win, to wynn"),
        ("twin winner Nguy", "twin winner Nguy"),
        ("New York Road, York Road", "noo york Road, yr"),
        ("C++ or CCC", r"\1 cee or CCC"),
    ],
)
def test_any_split_is_said_as_the_whole_is(written, spoken):
    pronouncer = Pronouncer(WORDS)
    assert pronouncer.rewrite(written) == spoken
    for one, other in combinations(range(len(written) + 1), 2):
        pieces = written[:one], written[one:other], written[other:]
        assert "".join(map(pronouncer.feed, pieces)) + pronouncer.feed("", final=True) == spoken


def test_only_the_start_of_a_listed_word_is_held_back():
    assert [*map(Pronouncer(WORDS).feed, ["Hel", "lo Ng", "o"])] == ["Hel", "lo ", "Ngo"]
    assert Pronouncer({}).feed("Hello Ng") == "Hello Ng"
