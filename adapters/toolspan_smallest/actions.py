"""The events that end a call, and those that a tool may send as `native=`."""

import re

from smallestai.atoms.crew import events

from toolspan.adapter import Ended
from toolspan_smallest.settings import SmallestSettings

# Speech and endings are not here, since the history and `on_end` would not know of them.
NATIVE_ACTIONS = (
    events.SDKAgentLogEvent,
    events.SDKAgentControlMuteUserEvent,
    events.SDKAgentControlUnmuteUserEvent,
)


def ending_event(how: Ended, settings: SmallestSettings) -> events.SDKEvent:
    """A hang-up or a transfer."""
    if how.transferred_to is None:
        return events.SDKAgentEndCallEvent()
    options = events.TransferOption()
    # Smallest plays hold music only in a warm transfer.
    if how.briefing or settings.on_hold_music not in (None, "none"):
        options.type = events.TransferOptionType.WARM_TRANSFER
    if how.briefing:
        # A static briefing is read out, where a prompt would be given to a model.
        options.private_handoff_option = events.WarmTransferPrivateHandoffOption(
            type=events.WarmTransferHandoffOptionType.STATIC, prompt=_as_text(how.briefing)
        )
    return events.SDKAgentTransferConversationEvent(
        transfer_call_number=how.transferred_to,
        transfer_options=options,
        on_hold_music=settings.on_hold_music,
    )


def _as_text(text: str) -> str:
    """Smallest's prompts take `{{name}}` for one of the call's variables."""
    return re.sub(r"\{(?=\{)", "{ ", text)
