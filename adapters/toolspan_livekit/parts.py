"""The parts that serve one conversation, as replies, batches and handoffs see them."""

from toolspan.adapter import Conversation, View
from toolspan_livekit.agent import NativeAgent
from toolspan_livekit.calls import ToolCalls
from toolspan_livekit.history import Histories
from toolspan_livekit.host import SessionHost
from toolspan_livekit.prompts import Prompts
from toolspan_livekit.silence import SilenceWatcher
from toolspan_livekit.takeover import Takeover
from toolspan_livekit.turns import CallerTurns


class Parts(SessionHost):
    """`Runtime` makes them, and passes LiveKit's events to them."""

    conversation: Conversation
    agent: NativeAgent
    calls: ToolCalls
    histories: Histories
    prompts: Prompts
    takeover: Takeover
    turns: CallerTurns
    watcher: SilenceWatcher

    async def show(self) -> View:
        """Bring the native agent up to date with core's view."""
        view = self.conversation.view()
        await self.agent.show(self.prompts.of(view))
        if results := self.histories.take_results():
            await self.agent.add_to_history(results)
        return view

    async def refresh(self) -> None:
        """Show the view between replies. A realtime model and a draft reply do not ask for it."""
        try:
            if not (self.takeover.task or self.hung_up.done()):
                await self.show()
        except Exception as error:
            if self.is_realtime:  # Otherwise the next reply meets the error, and apologises.
                self.conversation.report(error)
