"""Retell's side of a call. Like Retell, it drops what is sent for any but the open request."""

from toolspan.adapter import Ended, PageEvent
from toolspan_relay.connection import Frame
from toolspan_relay.standin import StandIn


class RetellStandIn(StandIn):
    _response_id = 0

    async def dial(self) -> None:
        self.is_waiting = True
        await self.connect(f"/llm/{self.server.settings.secret}/{self.caller.id}", {})
        call = {"call_id": self.caller.id, "call_type": "web_call", "metadata": self.variables}
        if number := self.caller.number:
            call |= {"call_type": "phone_call", "direction": "inbound", "from_number": number}
        await self.post({"interaction_type": "call_details", "call": call})

    async def say(self, text: str) -> None:
        self._response_id += 1
        self.is_waiting = True
        request = {"response_id": self._response_id, "transcript": self.transcript}
        await self.post({"interaction_type": "response_required", **request})

    async def talk_over(self) -> None:
        update = {"turntaking": "user_turn", "transcript": self.transcript}
        await self.post({"interaction_type": "update_only", **update})

    async def receive(self, frame: Frame) -> None:
        match frame:
            case {"response_type": "metadata", "metadata": event}:
                self.emit(PageEvent(event["name"], event["data"]))
            case {"response_type": "agent_interrupt"}:
                await self._speak(frame)
            case {"response_id": self._response_id} if self.is_waiting:
                self.is_waiting = not frame["content_complete"]
                await self._speak(frame)

    async def _speak(self, frame: Frame) -> None:
        self.play(frame["content"], frame["content_complete"])
        if frame.get("end_call") or frame.get("transfer_number"):
            self.emit(Ended(frame.get("transfer_number")))
            await self.socket.close()
