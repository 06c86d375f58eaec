"""The caller's end of a job: who they are, and hanging up on or transferring them."""

import json
import logging
from typing import Any

from livekit import api, rtc
from livekit.agents import JobContext

from toolspan import ToolError
from toolspan.adapter import Caller, Ended
from toolspan.adapter.helpers import new_id

log = logging.getLogger("toolspan")

NOT_TRANSFERRED = "The transfer failed, and the caller is still on the line."


class Phone:
    """A job's room and the participant in it. A console has no participant, a test no job."""

    def __init__(self, job: JobContext | None, participant: rtc.RemoteParticipant | None) -> None:
        self.job = job
        self.participant = participant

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

    async def hang_up(self, how: Ended) -> None:
        """Close the room. Merely leaving it would strand a SIP caller in silence."""
        if self.job and self.participant and not how.transferred_to:
            await self.job.delete_room()


def _as_mapping(metadata: str) -> dict[str, Any]:
    try:
        parsed = json.loads(metadata or "{}")
    except ValueError:
        parsed = None
    return parsed if isinstance(parsed, dict) else {"metadata": metadata}
