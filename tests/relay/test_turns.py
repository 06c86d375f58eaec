"""Turns that are cut off, repeated, overtaken or split by a reconnect."""

import asyncio

import pytest

from toolspan import Agent, App, RunContext, ToolResult, function_tool, spoken_confirmation
from toolspan.adapter.helpers import as_correction, count_heard
from toolspan.testing import Step, call
from toolspan.testing.conformance.rig import app_with, eventually

with_transcripts = pytest.mark.parametrize("vendor", ["elevenlabs", "retell"], indirect=True)


class Till:
    """A charge that lasts until it is released."""

    def __init__(self, is_released=False, **options):
        self.charges, self.ends, self.released = 0, [], asyncio.Event()
        if is_released:
            self.released.set()

        async def charge(ctx: RunContext) -> str:
            self.charges += 1
            await self.released.wait()
            ctx.userdata["paid"] = True
            return "Charged."

        self.charge = function_tool(charge, **options)
        self.app = app_with(self.charge, on_end=self.note_end)

    def note_end(self, ctx):
        self.ends.append((ctx.session.end_reason, ctx.userdata))


@pytest.mark.parametrize(
    ("heard", "count"),
    [
        ("", 0),
        ("it is 25", 3),
        ("It is 25 pounds. Shall I bo", 7),
        ("Shall I", 6),
        ("it is twentyfive", 5),
        ("25 pounds shall I book it for you?", 10),
        ("'tis 25 pounds. Shall I book it for you?", 10),
    ],
)
def test_counting_heard_words(heard, count):
    said = "It is 25 pounds. Shall I book it for you?"
    assert count_heard(said.split(), heard) == count


async def test_history_holds_what_was_heard(vendor):
    app = App(Agent(), pronounce={"SQL": "ess queue ell"})
    platform = await vendor.call(app, "We teach SQL on Monday and Friday.", "Good.", "Bye.")
    assert await platform.talk("When?") == "We teach ess queue ell on Monday and Friday."
    await platform.hear_only("We teach ess queue ell on Monday")
    await platform.talk("That one.")
    await platform.talk("Thanks.")
    assert vendor.history() == ["When?", "We teach SQL on Monday", "That one.", "Good.", "Thanks."]


async def test_a_question_that_was_not_heard_gives_no_consent(vendor):
    pay = function_tool(lambda: "Paid.", name="pay", requires_confirmation=True)
    app = app_with(pay, resolver=spoken_confirmation())
    platform = await vendor.call(app, *[call("pay"), "Shall I?"] * 2, call("pay"), "Done.")
    await platform.talk("Pay my bill")
    await platform.hear_only("")
    await platform.talk("if it is under ten pounds.")
    assert "Paid." not in vendor.history()
    await platform.talk("Yes.")
    assert "Paid." in vendor.history()


@pytest.mark.parametrize("last", ["Shall I?", Step("Shall I?", [call("show")])])
async def test_words_heard_before_the_question_give_no_consent(vendor, last):
    pay = function_tool(lambda: "Paid.", name="pay", requires_confirmation=True)
    check = function_tool(lambda: "Checked.", name="check")
    show = function_tool(lambda: ToolResult("Shown.", reply=False), name="show")
    app = app_with(pay, check, show, resolver=spoken_confirmation())
    lead_up = Step("Let me see.", [call("check")])
    platform = await vendor.call(app, call("pay"), lead_up, last, call("pay"), "Shall I?")
    spoken = await platform.talk("Pay my bill")
    while "Shall I?" not in spoken:
        spoken += await platform.reply()
    await platform.hear_only("Let me")
    await platform.talk("Hello?")
    assert "Paid." not in vendor.history()


@pytest.mark.parametrize(("heard", "is_paid"), [("Let me", False), ("Let me see. Shall", True)])
@pytest.mark.parametrize(
    ("leads_up", "asks", "steps"),
    [
        ("model", "middleware", [call("check"), Step("Let me see.", [call("pay")])]),
        ("middleware", "middleware", [call("pay")]),
        ("model", "tool", [call("pay"), Step("Let me see.", [call("ask")])]),
    ],
)
async def test_a_question_from_say_counts_once_it_has_begun(
    vendor, leads_up, asks, steps, heard, is_paid
):
    outcomes = []
    pay = function_tool(lambda: "Paid.", name="pay", requires_confirmation=True)
    check = function_tool(lambda: "Checked.", name="check")

    async def ask(ctx: RunContext) -> ToolResult:
        await ctx.session.say("Shall I?")
        return ToolResult("Asked.", reply=False)

    async def ask_if_refused(ctx, call, next):
        if leads_up == "middleware":
            await ctx.session.say("Let me see.")
        outcome = await next(ctx, call)
        outcomes.append(outcome)
        return await ask(ctx) if outcome.is_error and asks == "middleware" else outcome

    app = app_with(pay, check, ask, resolver=spoken_confirmation(), middleware=[ask_if_refused])
    platform = await vendor.call(app, *steps, call("pay"), "Done.")
    spoken = await platform.talk("Pay my bill")
    while "Shall I?" not in spoken:
        spoken += await platform.reply()
    await platform.hear_only(heard)
    outcomes.clear()
    await platform.say("Hello?")
    await eventually(lambda: outcomes)
    assert (outcomes[0].text == "Paid.") == is_paid


async def test_a_repeat_runs_nothing_and_pings_are_answered_meanwhile(vendor):
    till = Till()
    platform = await vendor.call(till.app, call("charge"), "Done.")
    await platform.say("Pay.")
    await eventually(lambda: till.charges)
    await platform.ask()
    await platform.ping()
    till.released.set()
    assert await platform.reply() == "Done."
    assert (till.charges, vendor.history()) == (1, ["Pay.", "Charged."])


async def test_the_same_answer_twice_is_two_turns(vendor):
    platform = await vendor.call(app_with(), "Sure?", "Done.")
    assert [await platform.talk("Yes.") for _ in range(2)] == ["Sure?", "Done."]


async def test_an_overtaken_turn_keeps_its_tool(vendor):
    till = Till()
    platform = await vendor.call(till.app, call("charge"), "Both noted.")
    await platform.say("Pay.")
    await eventually(lambda: till.charges)
    await platform.say("By card.")
    await platform.say("The red one.")
    await platform.ping()
    till.released.set()
    assert await platform.reply() == "Both noted."
    assert vendor.history() == ["Pay.", "Charged.", "By card.", "The red one."]
    assert (till.charges, len(vendor.model.requests)) == (1, 2)


@with_transcripts
@pytest.mark.parametrize("newer", [0, 1])
async def test_a_finished_turn_that_is_asked_for_again_is_only_said_again(vendor, newer):
    till = Till(is_released=True)
    platform = await vendor.call(till.app, call("charge"), "All paid.")
    await platform.say("Pay.")
    await platform.reply()
    platform.turn += newer
    platform.transcript = [("user", "pay")]
    await platform.ask()
    assert await platform.reply() == "All paid."
    assert (till.charges, len(vendor.model.requests)) == (1, 2)


@with_transcripts
async def test_a_running_turn_moves_to_a_newer_id(vendor):
    till = Till(filler="One moment.")
    platform = await vendor.call(till.app, call("charge"), "Done.")
    await platform.say("Pay.")
    await eventually(lambda: till.charges)
    platform.turn += 1
    await platform.ask()
    await platform.ping()
    till.released.set()
    await platform.reply()
    pieces = filter(None, map(platform.speech_in, platform.frames))
    assert ("".join(text for text, _ in pieces).strip(), till.charges) == ("One moment. Done.", 1)


@with_transcripts
async def test_a_line_that_grows_adds_only_its_new_words(vendor):
    till = Till(is_released=True)
    platform = await vendor.call(till.app, call("charge"), "Unheard.", "Noted.")
    await platform.say("Pay the bill.")
    await platform.reply()
    platform.transcript.clear()
    await platform.talk("Pay the bill by card.")
    assert vendor.history() == ["Pay the bill.", "Charged.", "by card."]


@with_transcripts
async def test_an_old_request_is_ignored(vendor):
    platform = await vendor.call(app_with(), "One.", "Two.", "Three.")
    await platform.talk("A.")
    await platform.talk("B.")
    transcript, platform.transcript, platform.turn = platform.transcript, [("user", "A.")], 1
    await platform.ask()
    platform.transcript, platform.turn = transcript, 2
    assert await platform.talk("C.") == "Three."
    assert vendor.history() == ["A.", "One.", "B.", "Two.", "C."]


@with_transcripts
async def test_lines_from_before_this_server_join_the_history(vendor):
    platform = await vendor.call(app_with(), "Tea it is.")
    platform.transcript = [("agent", "Hello."), ("user", "A drink."), ("agent", "Which?")]
    await platform.talk("Tea.")
    *earlier, note, last = vendor.history()
    assert (earlier, last) == (["Hello.", "A drink.", "Which?"], "Tea.")
    assert "Tools may already have run" in note


@with_transcripts
async def test_a_line_that_was_answered_before_a_restart_is_not_answered_again(vendor):
    till = Till(is_released=True)
    platform = await vendor.call(till.app, "You are welcome.")
    platform.transcript, platform.turn = [("user", "Pay."), ("agent", "That is paid.")], 1
    await platform.ask()
    assert (await platform.reply(), vendor.model.requests) == ("", [])
    assert await platform.talk("Thanks.") == "You are welcome."
    *earlier, note, last = vendor.history()
    assert (earlier, last, till.charges) == (["Pay.", "That is paid."], "Thanks.", 0)
    assert "Tools may already have run" in note


@with_transcripts
async def test_a_line_that_is_corrected_while_its_tool_runs_is_no_second_order(vendor):
    till = Till()
    platform = await vendor.call(till.app, call("charge"), "Done.")
    await platform.say("Pay forty.")
    await eventually(lambda: till.charges)
    platform.transcript.clear()
    await platform.say("Pay 40.")
    await platform.ping()
    till.released.set()
    assert await platform.reply() == "Done."
    assert vendor.history() == ["Pay forty.", "Charged.", as_correction("Pay 40.")]


@with_transcripts
async def test_a_protected_turn_is_heard_under_the_newer_id(vendor):
    started, released = asyncio.Event(), asyncio.Event()

    async def pay(ctx: RunContext) -> str:
        ctx.disallow_interruptions()
        started.set()
        await released.wait()
        return "ok"

    platform = await vendor.call(app_with(pay), call("pay"), "Paid.", "Still here.")
    await platform.say("Pay.")
    await started.wait()
    await platform.say("Hello?")
    await platform.ping()
    released.set()
    assert await platform.reply() == "Paid. Still here."


@pytest.mark.parametrize("is_seen", [True, False], ids=["dropped", "half-open"])
async def test_a_reconnect_during_a_tool_resumes_the_call(vendor, is_seen):
    till = Till()
    platform = await vendor.call(till.app, call("charge"), "Done.", "Bye.")
    await platform.say("Pay.")
    await eventually(lambda: till.charges)
    if is_seen:
        platform.drop()
    await platform.dial()
    await platform.ask()
    await platform.ping()
    till.released.set()
    assert await platform.reply() == "Done."
    platform.transcript.append(("agent", "Done."))
    await platform.talk("Thanks.")
    assert vendor.history() == ["Pay.", "Charged.", "Done.", "Thanks."]
    assert (till.charges, till.ends) == (1, [])
    await platform.socket.close()
    await eventually(lambda: till.ends)
    assert till.ends == [("hung_up", {"paid": True})]


async def test_a_reply_made_while_the_socket_was_down_is_heard_once(vendor):
    till = Till()
    platform = await vendor.call(till.app, call("charge"), "Done.", "Bye.")
    await platform.say("Pay.")
    await eventually(lambda: till.charges)
    (held,) = vendor.server.calls.values()
    platform.drop()
    await eventually(lambda: held.connection._closure)
    till.released.set()
    await eventually(lambda: not held.turns)
    await platform.dial()
    await platform.ask()
    assert await platform.reply() == "Done."
    platform.transcript.append(("agent", "Done."))
    assert await platform.talk("Thanks.") == "Bye."
    assert vendor.history() == ["Pay.", "Charged.", "Done.", "Thanks."]


async def test_after_the_grace_period_the_call_is_over(vendor):
    till = Till(is_released=True)
    platform = await vendor.call(till.app, call("charge"), "Done.", reconnect_timeout=0.05)
    await platform.talk("Pay.")
    platform.drop()
    await eventually(lambda: till.ends and not vendor.server.calls)
    await platform.connect()
    if vendor.name == "elevenlabs":
        await platform.introduce()
    assert await platform.closure() == (1008, "This call is over, or another process holds it.")
    assert (till.charges, len(till.ends)) == (1, 1)


async def test_a_hang_up_stops_the_model(vendor):
    till = Till()
    platform = await vendor.call(till.app, Step(calls=[call("charge")], delay=30))
    await platform.say("Pay.")
    await eventually(lambda: vendor.model.requests)
    await platform.socket.close()
    await eventually(lambda: not vendor.server.calls)
    assert (till.charges, len(till.ends)) == (0, 1)


async def test_a_reconnect_that_reaches_another_process_runs_nothing(vendor):
    till = Till()
    platform = await vendor.call(till.app, call("charge"), "Done.")
    await platform.say("Pay.")
    await eventually(lambda: till.charges)
    platform.drop()
    await vendor.serve(till.app)
    vendor.server.store = vendor.servers[0].store
    own, platform.address = platform.address, vendor.address
    await platform.connect()
    if vendor.name == "elevenlabs":
        await platform.introduce()
    assert (await platform.closure())[0] == 1008
    platform.address = own
    await platform.dial()
    await platform.ask()
    await platform.ping()
    till.released.set()
    assert (await platform.reply(), till.charges) == ("Done.", 1)


async def test_a_reply_that_went_into_a_dead_socket_is_only_said_again(vendor):
    till = Till(is_released=True)
    platform = await vendor.call(till.app, call("charge"), "Done.", call("charge"), "Twice.")
    await platform.say("Pay.")
    await platform.reply()
    await platform.dial()
    await platform.ask()
    assert (await platform.reply(), till.charges) == ("Done.", 1)


@with_transcripts
@pytest.mark.parametrize(
    ("lines", "added"),
    [
        (["Pay the bill.", "By card."], []),
        (["Pay the bill."], []),
        (["Pay the bill, by card."], []),
        (["Pay", "the bill.", "By card."], []),
        (["Pay the bill by card. The red one."], ["The red one."]),
        (["Pay", "the bill.", "By card.", "The red one."], ["The red one."]),
    ],
)
async def test_lines_that_are_joined_split_or_stale_are_not_new(vendor, lines, added):
    platform = await vendor.call(app_with(), "One.", "Two.", "Three.")
    for line in ("Pay the bill.", "By card."):
        await platform.say(line)
        await platform.reply()
    platform.transcript, platform.turn = [("user", each) for each in lines], 3
    await platform.ask()
    assert await platform.reply() == ("Three." if added else "Two.")
    assert vendor.history() == ["Pay the bill.", "By card.", *added]


@with_transcripts
async def test_the_same_words_after_joined_lines_are_a_turn(vendor):
    platform = await vendor.call(app_with(), "One.", "Sure?", "Done.")
    for line in ("Pay.", "Yes."):
        await platform.say(line)
        await platform.reply()
    platform.transcript = []
    assert await platform.talk("Pay. Yes.") == "Sure?"
    assert await platform.talk("Yes.") == "Done."


@with_transcripts
async def test_correcting_a_line_that_has_been_answered_is_no_turn(vendor):
    till = Till(is_released=True)
    platform = await vendor.call(till.app, call("charge"), "Done.", call("charge"), "Twice.")
    await platform.talk("Pay forty.")
    platform.transcript[0], platform.turn = ("user", "Pay 40."), 2
    await platform.ask()
    assert (await platform.reply(), till.charges) == ("", 1)


async def test_last_words_before_a_hang_up_reach_on_end(vendor):
    histories = []
    till = Till()
    app = app_with(till.charge, on_end=lambda ctx: histories.append(ctx.session.history))
    platform = await vendor.call(app, call("charge"))
    await platform.say("Pay.")
    await eventually(lambda: till.charges)
    for line in ("By card.", "Call me back."):
        await platform.say(line)
    await platform.socket.close()
    (held,) = vendor.server.calls.values()
    await eventually(lambda: held.conversation.is_closed)
    till.released.set()
    await eventually(lambda: histories)
    said = [text for role, text in histories[0] if role == "user"]
    assert said == ["Pay.", "By card.", "Call me back."]


async def test_a_socket_that_drops_before_the_call_opens_may_try_again(vendor):
    await vendor.serve(app_with(), "Hello.")
    await (platform := vendor.platform()).connect()
    await platform.ping()
    platform.drop()
    await eventually(lambda: not vendor.server.calls)
    await platform.dial()
    assert await platform.talk("Hi.") == "Hello."


async def test_speech_with_no_spaces_is_cut_to_what_was_heard(vendor):
    platform = await vendor.call(app_with(), "五千円です。予約しますか。", "はい。")
    await platform.talk("いくら")
    await platform.hear_only("五千円です")
    await platform.talk("なるほど")
    assert vendor.history() == ["いくら", "五千円です。", "なるほど"]


async def test_a_greeting_that_follows_the_first_line_stays_in_the_history(vendor):
    loaded = asyncio.Event()

    async def on_start(ctx):
        await loaded.wait()
        ctx.session.say("Welcome.")

    platform = await vendor.call(app_with(on_start=on_start), "Yes?")
    await platform.say("Hi.")
    await platform.ping()
    loaded.set()
    await eventually(lambda: vendor.model.requests)
    assert vendor.history() == ["Welcome.", "Hi."]
