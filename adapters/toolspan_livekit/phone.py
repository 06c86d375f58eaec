"""The caller's end of a job: who they are, their page, and hanging up or transferring."""

import asyncio
import json
import logging
import os
from typing import Any

from livekit import api, rtc
from livekit.agents import JobContext
from livekit.agents.tts import TTS

from toolspan import ToolError
from toolspan.adapter import Caller, Ended
from toolspan.adapter.helpers import new_id
from toolspan_livekit.warm_transfer import brief_and_join

log = logging.getLogger("toolspan")

EVENT_TOPIC = "toolspan.event"
NOT_TRANSFERRED = "The transfer failed, and the caller is still on the line."


class Phone:
    """A job's room and the participant in it. A console has no participant, a test no job."""

    def __init__(
        self,
        job: JobContext | None,
        participant: rtc.RemoteParticipant | None,
        trunk_id: str | None = None,
    ) -> None:
        self.job = job
        self.participant = participant
        self.is_joined = False
        """Whether a warm transfer has brought a person into the room."""
        self._trunk_id = trunk_id or os.getenv("LIVEKIT_SIP_OUTBOUND_TRUNK", "")
        self._one_event = asyncio.Lock()

    def caller(self) -> Caller:
        """The participant's claims. What the dispatch says of the call overrides them."""
        if self.job is None:
            return Caller(new_id())
        attributes = self.participant.attributes if self.participant else {}
        return Caller(
            self.job.job.id,
            self.participant.identity if self.participant else None,
            attributes.get("sip.phoneNumber") if self.can_transfer else None,
            attributes | _as_mapping(self.job.job.metadata),
        )

    @property
    def can_transfer(self) -> bool:
        """Only a real SIP call can be transferred. A fake job would report success."""
        if self.job is None or self.participant is None or self.job.is_fake_job():
            return False
        return self.participant.kind == rtc.ParticipantKind.PARTICIPANT_KIND_SIP

    async def transfer(self, number: str) -> None:
        """Put the caller through, or raise `ToolError`."""
        assert self.job and self.participant
        address = number if number.startswith("sip") else f"tel:{number}"
        try:
            answer: Any = await self.job.transfer_sip_participant(self.participant, address)
        except Exception as error:  # LiveKit has logged it.
            raise ToolError(NOT_TRANSFERRED) from error
        # Older servers answer with an empty message, and report each failure as an error.
        if answer.ByteSize() and answer.status != api.SIPTransferStatus.STS_TRANSFER_SUCCESSFUL:
            log.warning("A transfer failed with SIP status %d", answer.sip_status.code)
            raise ToolError(NOT_TRANSFERRED)

    def can_brief(self, voice: TTS[Any] | None) -> bool:
        """A warm transfer needs a trunk to dial on, and a voice for the briefing."""
        return self.can_transfer and bool(self._trunk_id and voice)

    async def warm_transfer(self, number: str, briefing: str, voice: TTS[Any] | None) -> None:
        """Bring a person into the room once they have heard the briefing, or raise `ToolError`."""
        job = self.job
        assert job and voice and self._trunk_id
        try:
            async with voice.synthesize(briefing) as speech:
                audio = await speech.collect()
            await brief_and_join(job, self._trunk_id, number, audio)
        except Exception as error:
            log.warning("A warm transfer failed: %r", error)
            raise ToolError(NOT_TRANSFERRED) from error
        self.is_joined = True

        def end_call(left: rtc.RemoteParticipant) -> None:
            if left.kind == rtc.ParticipantKind.PARTICIPANT_KIND_SIP:
                job.delete_room()  # Otherwise the other's line stays open.

        job.room.on("participant_disconnected", end_call)

    async def send_event(self, text: str) -> None:
        """Send it as a text stream, since one data packet holds only 15 KiB."""
        job, caller = self.job, self.participant
        async with self._one_event:  # A small event must not overtake a large one.
            if job and caller and job.room.isconnected() and not self.can_transfer:
                await job.room.local_participant.send_text(
                    text, topic=EVENT_TOPIC, destination_identities=[caller.identity]
                )

    async def hang_up(self, how: Ended) -> None:
        """Close the room. Merely leaving it would strand a SIP caller in silence."""
        if self.job and self.participant and not how.transferred_to:
            await self.job.delete_room()


async def hang_up_if_alone(server: api.LiveKitAPI, room: str) -> None:
    """Close a room that its agent must leave, unless people are talking to each other in it."""
    present = await server.room.list_participants(api.ListParticipantsRequest(room=room))
    people = (api.ParticipantInfo.STANDARD, api.ParticipantInfo.SIP)
    if sum(each.kind in people for each in present.participants) < 2:
        await server.room.delete_room(api.DeleteRoomRequest(room=room))


def _as_mapping(metadata: str) -> dict[str, Any]:
    try:
        parsed = json.loads(metadata or "{}")
    except ValueError:
        parsed = None
    return parsed if isinstance(parsed, dict) else {"metadata": metadata}
