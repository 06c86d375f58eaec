"""A SIP call in a room. The room is a mock, and LiveKit's server API a mock on loopback."""

import asyncio
import contextlib
import copy
import dataclasses
import json
from types import SimpleNamespace
from unittest.mock import create_autospec

import pytest

from toolspan import Agent, App, RunContext, export_tools
from toolspan.testing import call

pytest.importorskip("livekit.agents")

from aiohttp import web
from aiohttp.test_utils import TestServer
from livekit import agents, api, rtc
from livekit.agents.ipc.mock_room import create_mock_room
from livekit.agents.testing import fake_job_context
from livekit.agents.utils import http_context
from livekit.agents.voice.room_io import RoomOptions
from livekit.plugins import openai

SIP = rtc.ParticipantKind.PARTICIPANT_KIND_SIP
WEB = rtc.ParticipantKind.PARTICIPANT_KIND_STANDARD
NO_MEDIA = RoomOptions(audio_input=False, audio_output=False, text_input=False, text_output=False)
DIAL, MOVE, DELETE = (
    api.CreateSIPParticipantRequest,
    api.MoveParticipantRequest,
    api.DeleteRoomRequest,
)
ANSWERS = {
    "done": api.TransferSIPParticipantResponse(transfer_id="t", status="STS_TRANSFER_SUCCESSFUL"),
    "older server": api.TransferSIPParticipantResponse(),
    "rejected": api.TransferSIPParticipantResponse(transfer_id="t", status="STS_TRANSFER_FAILED"),
}


@pytest.fixture
async def cloud(monkeypatch):
    """Records each request to the server API, and answers a transfer as `answer` says."""
    state = SimpleNamespace(requests=[], answer="done", fails=None, present=[])
    state.answered = asyncio.Event()
    state.answered.set()

    async def transfer(request):
        state.requests.append(api.TransferSIPParticipantRequest.FromString(await request.read()))
        if state.answer not in ANSWERS:
            return web.json_response({"code": "unavailable", "msg": "no trunk"}, status=503)
        return web.Response(body=ANSWERS[state.answer].SerializeToString())

    async def delete(request):
        state.requests.append(api.DeleteRoomRequest.FromString(await request.read()))
        return web.Response(body=b"")

    def recording(kind):
        async def handle(request):
            state.requests.append(kind.FromString(await request.read()))
            await state.answered.wait()
            if state.fails is kind:
                return web.json_response({"code": "not_found", "msg": "gone"}, status=404)
            return web.Response(body=b"")

        return handle

    async def list_participants(request):
        present = [api.ParticipantInfo(kind=kind) for kind in state.present]
        body = api.ListParticipantsResponse(participants=present).SerializeToString()
        return web.Response(body=body)

    routes = web.Application()
    routes.router.add_post("/twirp/livekit.SIP/CreateSIPParticipant", recording(DIAL))
    routes.router.add_post("/twirp/livekit.RoomService/MoveParticipant", recording(MOVE))
    routes.router.add_post("/twirp/livekit.RoomService/ListParticipants", list_participants)
    routes.router.add_post("/twirp/livekit.SIP/TransferSIPParticipant", transfer)
    routes.router.add_post("/twirp/livekit.RoomService/DeleteRoom", delete)
    async with TestServer(routes, host="127.0.0.1") as server:
        monkeypatch.setenv("LIVEKIT_URL", str(server.make_url("")))
        monkeypatch.setenv("LIVEKIT_API_KEY", "key")
        monkeypatch.setenv("LIVEKIT_API_SECRET", "s" * 32)
        monkeypatch.delenv("LIVEKIT_SIP_OUTBOUND_TRUNK", raising=False)
        yield state
        state.answered.set()


@contextlib.asynccontextmanager
async def job_with(kind, metadata=""):
    room = create_mock_room()
    room.on.reset_mock()
    room.local_participant.send_text.reset_mock(side_effect=True)
    (participant,) = room.remote_participants.values()
    participant.kind, participant.identity = kind, "ada"
    participant.attributes = {"sip.phoneNumber": "+15550100", "plan": "claimed"}
    async with http_context.open():
        with fake_job_context(room=room, job_id="job-1", job_metadata=metadata) as job:
            job._info.fake_job = False  # Or it would not call the server at all.
            yield job


@pytest.fixture
def ring(cloud, scripted_model):
    """One turn of an app with one tool. Gives its history, and what was true at `on_end`."""

    async def place(tool, kind=SIP, metadata="", **settings):
        ended = []
        app = App(Agent(tools=[tool]), on_end=lambda ctx: ended.append(len(cloud.requests)))
        server = app.build("livekit", model=scripted_model.model, room_options=NO_MEDIA, **settings)
        scripted_model.add(call(tool.__name__), "Right.")
        async with job_with(kind, metadata) as job:
            await server.jobs.run(job)
            line = job.primary_session.runtime
            await job.primary_session.run(user_input="Hello.")
            hung_up = line.ending is not None
            await (line.ending or asyncio.sleep(0))
            await line.close()
        assert ended == [len(cloud.requests)]
        return SimpleNamespace(result=scripted_model.last.results[0], hung_up=hung_up, job=job)

    return place


async def person(ctx: RunContext) -> str:
    await ctx.session.transfer("+1 555 010 0199")
    return "Transferred."


def sync_person(ctx: RunContext) -> str:
    ctx.session.transfer("+1 555 010 0199")
    return "Transferred."


async def hasty_person(ctx: RunContext) -> str:
    ctx.session.transfer("+1 555 010 0199")
    return "Transferring."


@pytest.mark.parametrize("answer", ["done", "older server"])
async def test_transfer_reaches_the_server_and_ends_the_conversation(ring, cloud, answer):
    cloud.answer = answer
    outcome = await ring(person)
    (request,) = cloud.requests
    assert (request.participant_identity, request.transfer_to) == ("ada", "tel:+15550100199")
    assert (outcome.result, outcome.hung_up) == ("Transferred.", True)


@pytest.mark.parametrize("tool", [person, sync_person, hasty_person])
@pytest.mark.parametrize("answer", ["rejected", "error"])
async def test_a_failed_transfer_reaches_the_model_and_keeps_the_call(ring, cloud, answer, tool):
    cloud.answer = answer
    outcome = await ring(tool)
    assert outcome.result.count("The transfer failed") == 1
    assert not outcome.hung_up


async def test_a_web_caller_cannot_be_transferred(ring, cloud):
    assert "not available" in (await ring(person, WEB)).result
    assert cloud.requests == []


async def test_a_fake_job_cannot_transfer(dial, scripted_model):
    scripted_model.add(call("person"), "Sorry.")
    async with dial(App(Agent(tools=[person]))) as line:
        await line.session.run(user_input="A person.")
    assert "not available" in scripted_model.last.results[0]


async def test_end_closes_the_room(ring, cloud):
    def hang_up(ctx: RunContext) -> str:
        ctx.session.end()
        return "Say goodbye."

    assert (await ring(hang_up)).hung_up
    assert cloud.requests == [api.DeleteRoomRequest(room="console")]


async def test_a_session_that_errors_close_does_not_strand_the_caller(
    cloud, scripted_model, eventually
):
    listener = openai.STT(base_url=scripted_model.url, api_key="key")
    given = {"model": scripted_model.model, "room_options": NO_MEDIA, "stt": listener}
    reasons = []
    app = App(Agent(), on_end=lambda ctx: reasons.append(ctx.session.end_reason))
    server = app.build("livekit", turn_handling={"turn_detection": "manual"}, **given)
    failure = agents.stt.STTError(timestamp=0, label="stt", error=OSError(), recoverable=False)
    async with job_with(SIP) as job:
        await server.jobs.run(job)
        for _ in range(job.primary_session.conn_options.max_unrecoverable_errors + 1):
            listener.emit("error", failure)
        await eventually(lambda: cloud.requests)
        await job.primary_session.runtime.close()
    assert (cloud.requests, reasons) == ([api.DeleteRoomRequest(room="console")], ["error"])


@pytest.mark.parametrize(
    ("kind", "metadata", "number", "plan"),
    [(SIP, '{"plan": "gold"}', "+15550100", "gold"), (WEB, "not JSON", None, "claimed")],
)
async def test_the_caller_comes_from_the_participant(ring, kind, metadata, number, plan):
    def who(ctx: RunContext) -> list:
        session = ctx.session
        return [session.id, session.user_id, session.caller, session.metadata["plan"]]

    assert json.loads((await ring(who, kind, metadata)).result) == ["job-1", "ada", number, plan]


async def test_an_exported_tool_transfers_too(cloud, scripted_model):
    scripted_model.add(call("person"), "Right.")
    async with job_with(SIP) as job, openai.LLM(base_url=scripted_model.url, api_key="k") as model:
        session = agents.AgentSession(llm=model, vad=None, turn_handling={"turn_detection": None})
        agent = agents.Agent(instructions="Help.", tools=export_tools([person], "livekit"))
        await session.start(agent, room=job.room, room_options=NO_MEDIA, record=False)
        await session.room_io.wait_for_ready()
        closed = asyncio.Event()
        session.on("close", lambda event: closed.set())
        session.generate_reply(user_input="A person.")
        await closed.wait()
    assert [each.transfer_to for each in cloud.requests] == ["tel:+15550100199"]


async def test_the_room_options_say_who_the_caller_is(cloud, scripted_model):
    room = dataclasses.replace(NO_MEDIA, participant_identity="eve")
    server = App(Agent()).build("livekit", model=scripted_model.model, room_options=room)
    async with job_with(WEB) as job:
        (first,) = job.room.remote_participants.values()
        other = job.room.remote_participants["eve"] = copy.copy(first)
        other.identity = "eve"
        await server.jobs.run(job)
        await job.primary_session.runtime.close()
        del job.room.remote_participants["eve"]  # LiveKit's mock room is shared.
    assert job.primary_session.runtime.live.user_id == "eve"


@pytest.fixture
def side_room(monkeypatch):
    """The room in which the person is briefed. It has no server to connect to."""
    room = create_autospec(rtc.Room, instance=True)
    room.local_participant = create_autospec(rtc.LocalParticipant, instance=True)
    monkeypatch.setattr("toolspan_livekit.warm_transfer.rtc", SimpleNamespace(**vars(rtc)))
    monkeypatch.setattr("toolspan_livekit.warm_transfer.rtc.Room", lambda: room)
    return room


def brief(ctx: RunContext) -> str:
    ctx.session.transfer("+15550199", briefing="Ada wants a refund.")
    return "Transferred."


async def test_a_warm_transfer_briefs_the_person_apart_and_then_joins_them(
    ring, cloud, side_room, devices, monkeypatch
):
    voice, play, played_after = devices.Voice(), rtc.AudioSource.wait_for_playout, []

    async def note_playout(source):
        await play(source)
        played_after.extend(map(type, cloud.requests))

    monkeypatch.setattr(rtc.AudioSource, "wait_for_playout", note_playout)
    outcome = await ring(brief, tts=voice, sip_trunk_id="trunk")
    dial, move, delete = cloud.requests
    assert (dial.sip_trunk_id, dial.sip_call_to, dial.wait_until_answered) == (
        "trunk",
        "+15550199",
        True,
    )
    token = api.TokenVerifier().verify(side_room.connect.call_args.args[1])
    assert token.video.room == dial.room_name == move.room == delete.room != "console"
    assert (move.identity, move.destination_room) == (dial.participant_identity, "console")
    assert (voice.spoken, played_after) == (["Ada wants a refund."], [DIAL])
    assert (outcome.result, outcome.hung_up) == ("Transferred.", True)
    side_room.disconnect.assert_awaited_once()


async def test_after_a_warm_transfer_the_room_closes_when_either_leaves(
    cloud, side_room, devices, scripted_model, eventually
):
    given = {"tts": devices.Voice(), "sip_trunk_id": "trunk", "room_options": NO_MEDIA}
    server = App(Agent(tools=[brief])).build("livekit", model=scripted_model.model, **given)
    scripted_model.add(call("brief"), "Right.")
    async with job_with(SIP) as job:
        shutdowns = []
        job.shutdown = shutdowns.append
        await server.jobs.run(job)
        await job.primary_session.run(user_input="A person.")
        await job.primary_session.runtime.ending
        assert (shutdowns, len(cloud.requests)) == ([], 3)
        event, on_leaving = job.room.on.call_args.args
        on_leaving(SimpleNamespace(kind=SIP))
        await eventually(lambda: len(cloud.requests) == 4)
        await job.primary_session.runtime.close()
    assert (event, cloud.requests[-1]) == ("participant_disconnected", DELETE(room="console"))


@pytest.mark.parametrize("fails", [DIAL, MOVE], ids=["no answer", "the person hangs up"])
async def test_a_failed_warm_transfer_keeps_the_caller(ring, cloud, side_room, devices, fails):
    cloud.fails = fails
    outcome = await ring(brief, tts=devices.Voice(), sip_trunk_id="trunk")
    assert ("The transfer failed" in outcome.result, outcome.hung_up) == (True, False)
    assert cloud.requests[-1] == DELETE(room=cloud.requests[0].room_name)


async def test_a_caller_who_hangs_up_stops_the_ringing(
    cloud, side_room, devices, scripted_model, eventually
):
    reasons = []
    app = App(Agent(tools=[brief]), on_end=lambda ctx: reasons.append(ctx.session.end_reason))
    given = {"tts": devices.Voice(), "sip_trunk_id": "trunk", "room_options": NO_MEDIA}
    scripted_model.add(call("brief"))
    scripted_model.otherwise = "Right."
    cloud.answered.clear()
    async with job_with(SIP) as job:
        await app.build("livekit", model=scripted_model.model, **given).jobs.run(job)
        job.primary_session.generate_reply(user_input="A person.")
        await eventually(lambda: cloud.requests)
        await job.primary_session.runtime.close()
    assert cloud.requests[1:] == [DELETE(room=cloud.requests[0].room_name)]
    assert reasons == ["hung_up"]


@pytest.mark.parametrize("missing", ["tts", "sip_trunk_id"])
async def test_a_warm_transfer_needs_a_trunk_and_a_voice(ring, cloud, devices, missing):
    outcome = await ring(brief, **{"tts": devices.Voice(), "sip_trunk_id": "trunk", missing: None})
    assert ("warm_transfer is not available" in outcome.result, cloud.requests) == (True, [])


def show_menu(ctx: RunContext) -> str:
    ctx.session.send_event("menu", "x" * 100_000)
    ctx.session.send_event("cart", [])
    return ctx.session.backend


async def test_events_of_any_size_reach_only_the_callers_page_and_in_order(cloud, scripted_model):
    arrived = []

    async def send_text(text, *, topic, destination_identities):
        await asyncio.sleep(len(text) / 1e6)
        arrived.append((topic, destination_identities, json.loads(text)))

    server = App(Agent(tools=[show_menu])).build(
        "livekit", model=scripted_model.model, room_options=NO_MEDIA
    )
    scripted_model.add(call("show_menu"), "Right.")
    async with job_with(WEB) as job:
        job.room.local_participant.send_text.side_effect = send_text
        await server.jobs.run(job)
        await job.primary_session.run(user_input="The menu.")
        await job.primary_session.runtime.until_quiet()
        await job.primary_session.runtime.close()
    events = [{"name": "menu", "data": "x" * 100_000}, {"name": "cart", "data": []}]
    assert arrived == [("toolspan.event", ["ada"], each) for each in events]


async def test_a_phone_has_no_page(ring):
    outcome = await ring(show_menu)
    outcome.job.room.local_participant.send_text.assert_not_called()


async def test_an_exported_tool_sends_events(cloud, scripted_model):
    scripted_model.add(call("show_menu"), "Right.")
    async with job_with(WEB) as job, openai.LLM(base_url=scripted_model.url, api_key="k") as model:
        session = agents.AgentSession(llm=model, vad=None, turn_handling={"turn_detection": None})
        agent = agents.Agent(instructions="Help.", tools=export_tools([show_menu], "livekit"))
        await session.start(agent, room=job.room, room_options=NO_MEDIA, record=False)
        await session.room_io.wait_for_ready()
        await session.run(user_input="The menu.")
        await session.aclose()
    sent = job.room.local_participant.send_text.await_args_list
    assert [json.loads(each.args[0])["name"] for each in sent] == ["menu", "cart"]
    assert scripted_model.last.results == ["livekit"]


@pytest.mark.parametrize(("people", "deleted"), [(1, [DELETE(room="call")]), (2, [])])
async def test_a_caller_who_is_cut_off_at_drain_timeout_is_hung_up_on(
    cloud, scripted_model, monkeypatch, people, deleted
):
    async def time_out(self, timeout):
        raise TimeoutError

    running = SimpleNamespace(fake_job=False, job=SimpleNamespace(room=api.Room(name="call")))
    monkeypatch.setattr(agents.AgentServer, "drain", time_out)
    monkeypatch.setattr(agents.AgentServer, "active_jobs", [running])
    cloud.present = ["AGENT", *["SIP"] * people]
    with pytest.raises(TimeoutError):
        await App(Agent()).build("livekit", model=scripted_model.model).drain(1)
    assert cloud.requests == deleted
