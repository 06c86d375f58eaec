import asyncio
import enum
import sys
from dataclasses import dataclass
from datetime import datetime
from types import MappingProxyType

import pytest
from pydantic import BaseModel, Field

from toolspan import Agent, ToolError, function_tool
from toolspan.testing import RecordingContext


class Colour(enum.StrEnum):
    RED = "red"


@dataclass
class Row:
    name: str


async def outcome_of(body, **options):
    return await function_tool(body, name="body", **options).invoke("")


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("", ""),
        (Colour.RED, "red"),
        ([Row("é")], '[{"name":"é"}]'),
        ((1, "a"), '[1,"a"]'),
        ({"n": float("nan")}, '{"n":"NaN"}'),
        ("a\ud800", "a?"),
        ([{"a": 1}.keys(), range(2), MappingProxyType({"b": 2})], '[["a"],[0,1],{"b":2}]'),
    ],
)
async def test_text(value, text):
    outcome = await outcome_of(lambda: value)
    assert (outcome.text, outcome.reply, outcome.is_error) == (text, True, False)


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda pd, np: pd.NaT, "null"),
        (lambda pd, np: {"a": [pd.NA, (pd.NaT,)], pd.NaT: 1}, '{"a":[null,[null]],"null":1}'),
        (
            lambda pd, np: [np.datetime64("NaT"), np.timedelta64("NaT"), np.ma.masked],
            "[null,null,null]",
        ),
        (lambda pd, np: np.array([[1, np.nan, np.inf]]), '[[1.0,null,"Infinity"]]'),
        (lambda pd, np: np.array(["2030-01-02", "NaT"], "M8[ns]"), '["2030-01-02T00:00:00",null]'),
        (lambda pd, np: np.ma.array([1, 2], mask=[False, True]), "[1,null]"),
        (lambda pd, np: pd.array([1, None], dtype="Int64"), "[1,null]"),
        (lambda pd, np: pd.Series([1.5, None]).value_counts(dropna=False), '{"1.5":1,"null":1}'),
        (
            lambda pd, np: pd.DataFrame(
                {"on": pd.to_datetime(["2030-01-02", None]), "n": [None, 1]}
            ),
            '{"on":{"0":"2030-01-02T00:00:00","1":null},"n":{"0":null,"1":1.0}}',
        ),
        (lambda pd, np: pd.DataFrame({"on": [pd.NaT]}).to_dict("records"), '[{"on":null}]'),
        (lambda pd, np: [Row(pd.NaT), {"a": pd.NaT}.values()], '[{"name":null},[null]]'),
    ],
)
async def test_missing_values_are_null(make, text):
    value = make(pytest.importorskip("pandas"), pytest.importorskip("numpy"))
    assert (await outcome_of(lambda: value)).text == text


async def test_a_model_with_a_missing_date_is_unchanged_and_still_hides_its_fields():
    missing = pytest.importorskip("pandas").NaT

    class Order(BaseModel):
        shipped: datetime
        secret: str = Field("hunter2", exclude=True)

    order = Order.model_construct(shipped=missing)
    assert (await outcome_of(lambda: order)).text == '{"shipped":null}'
    assert order.shipped is missing


async def test_an_iterator_that_a_missing_date_broke_off_is_not_shown_in_part():
    missing = pytest.importorskip("pandas").NaT
    outcome = await outcome_of(lambda: {"rows": iter([1, missing, 2])})
    assert "cannot be shown" in outcome.text


async def test_generators_are_collected():
    def words():
        yield from ("a", "b")

    async def numbers():
        yield 1

    assert [(await outcome_of(each)).text for each in (words, numbers)] == ["ab", "[1]"]


@pytest.mark.parametrize("value", ["x" * 1_000_001, object(), [Agent()], b"\xff"], ids=range(4))
async def test_a_tool_that_ran_is_not_reported_as_failed(value):
    outcome = await outcome_of(lambda: value)
    assert not outcome.is_error
    assert "did run" in outcome.text


async def cancelled_inside():
    raise asyncio.CancelledError


@pytest.mark.parametrize(
    "body", [lambda: sys.exit("secret"), lambda: next(iter(())), cancelled_inside]
)
@pytest.mark.parametrize("timeout", [None, 30])
async def test_nothing_that_a_tool_raises_escapes(body, timeout, caplog):
    outcome = await outcome_of(body, timeout=timeout)
    assert outcome.is_error
    assert outcome.error_id in outcome.text
    assert outcome.error_id in caplog.text
    assert "secret" not in outcome.text


async def test_the_callers_own_cancellation_is_not_swallowed():
    async def wait():
        await asyncio.sleep(30)

    task = asyncio.create_task(outcome_of(wait))
    await asyncio.sleep(0)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_a_timeout_lets_the_tool_finish():
    release, finished = asyncio.Event(), asyncio.Event()

    async def pay():
        await release.wait()
        finished.set()

    outcome = await outcome_of(pay, timeout=0.01)
    assert ("unknown" in outcome.text, outcome.is_error) == (True, False)
    release.set()
    await asyncio.wait_for(finished.wait(), 5)


async def test_an_error_within_the_timeout_is_an_error():
    def refuse():
        raise ToolError("No.")

    assert (await outcome_of(refuse, timeout=30)).text == "No."


@pytest.mark.parametrize("number", ["", "...", "+1555; drop", "${secret}", "sip:a@b\r\nX: y"])
def test_only_a_number_or_sip_address_is_dialled(number):
    ctx = RecordingContext()
    with pytest.raises(ToolError):
        ctx.session.transfer(number)
    assert ctx.transferred_to is None
