"""What an app asks of the pipeline's TTS services."""

from collections.abc import Iterable, Mapping
from dataclasses import fields

from pipecat.processors.frame_processor import FrameProcessor
from pipecat.services.settings import TTSSettings
from pipecat.services.tts_service import TTSService

from toolspan import DefinitionError
from toolspan.adapter import Plan
from toolspan.adapter.helpers import Pronouncer


def check_voices(plan: Plan) -> None:
    """An agent's options are the fields of `TTSSettings`."""
    advice = "Put a setting of one TTS service under 'extra'."
    known = [each.name for each in fields(TTSSettings)]
    for name, options in plan.checked_options(known, advice).items():
        for key, value in options.items():
            kind, wanted = (dict, "a dict") if key == "extra" else (str, "text")
            if not isinstance(value, kind):
                raise DefinitionError(
                    f"The pipecat option {key!r} of agent {name!r} must be {wanted}."
                )


def add_pronunciations(processors: Iterable[FrameProcessor], spoken: Mapping[str, str]) -> None:
    """A transform changes only what a TTS is sent, so captions and the context stay as written."""
    pronouncer = Pronouncer(spoken)

    async def respell(text: str, _: str) -> str:
        return pronouncer.rewrite(text)

    for processor in processors:
        if isinstance(processor, TTSService):
            processor.add_text_transformer(respell)
