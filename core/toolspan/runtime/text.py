"""The turn loop of a platform with no line of its own."""

from toolspan.runtime.loop import ToolLoop
from toolspan.runtime.plan import Plan
from toolspan.settings import ModelSettings
from toolspan.types.events import Emit, Ended, Spoke


class TextLoop(ToolLoop):
    """Speaks and hangs up by emitting events."""

    def __init__(self, plan: Plan, settings: ModelSettings, emit: Emit) -> None:
        super().__init__(plan, settings)
        self._emit = emit

    def speak(self, text: str, final: bool) -> None:
        self._emit(Spoke(text, final))

    async def hang_up(self, how: Ended) -> None:
        self._emit(how)
