"""The frame for each action, in an app and in exported tools."""

from pipecat.frames import frames
from pipecat.processors.frameworks.rtvi.frames import RTVIServerMessageFrame

from toolspan.adapter.actions import Action, Native, Say, SendEvent


def frame_for(action: Action) -> frames.Frame | None:
    """None for an action that takes more than one frame."""
    match action:
        case Say(text, interruptible=interruptible):
            speech = frames.TTSSpeakFrame(text)
            speech.interruptible = interruptible
            return speech
        case SendEvent(name, data):
            return RTVIServerMessageFrame({"name": name, "data": data})
        case Native(frames.Frame() as frame):
            return frame
    return None
