"""A warm transfer: dial a person into a room of their own, brief them, and move them over.

LiveKit's `WarmTransferTask` makes the same requests. But its model words the briefing, and only an
async tool can await it.
"""

import asyncio
import contextlib
import os

from livekit import api, rtc
from livekit.agents import JobContext

from toolspan.adapter.helpers import new_id

SUBSCRIBE_SECONDS = 10.0


async def brief_and_join(
    job: JobContext, trunk_id: str, number: str, briefing: rtc.AudioFrame
) -> None:
    """Ends once the person is in the caller's room. On any failure their line is hung up."""
    name = f"transfer-{new_id()}"  # Of both the person and their room.
    room, voice = rtc.Room(), rtc.AudioSource(briefing.sample_rate, briefing.num_channels)
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(voice.aclose)
        stack.push_async_callback(room.disconnect)
        stack.push_async_callback(job.delete_room, name)
        await room.connect(os.environ["LIVEKIT_URL"], _token(job, name))
        published = await room.local_participant.publish_track(
            rtc.LocalAudioTrack.create_audio_track("briefing", voice),
            rtc.TrackPublishOptions(source=rtc.TrackSource.SOURCE_MICROPHONE),
        )
        await job.api.sip.create_sip_participant(
            api.CreateSIPParticipantRequest(
                sip_trunk_id=trunk_id,
                sip_call_to=number,
                sip_number=os.getenv("LIVEKIT_SIP_NUMBER"),
                room_name=name,
                participant_identity=name,
                wait_until_answered=True,
            )
        )
        await asyncio.wait_for(published.wait_for_subscription(), SUBSCRIBE_SECONDS)
        await voice.capture_frame(briefing)
        await voice.wait_for_playout()
        await job.api.room.move_participant(
            api.MoveParticipantRequest(room=name, identity=name, destination_room=job.room.name)
        )


def _token(job: JobContext, room: str) -> str:
    token = api.AccessToken().with_identity(job.room.local_participant.identity).with_kind("agent")
    return token.with_grants(api.VideoGrants(room_join=True, room=room)).to_jwt()
