"""Twilio's side of a call: it fetches the TwiML, and signs each request with Twilio's signer."""

import json
from urllib.parse import urlencode
from xml.etree import ElementTree

import httpx
from twilio.request_validator import RequestValidator

from toolspan.adapter import Ended
from toolspan.adapter.model import tls_context
from toolspan_relay.connection import Frame
from toolspan_relay.standin import StandIn
from toolspan_relay.twilio.server import TwilioServer


class TwilioStandIn(StandIn):
    server: TwilioServer

    async def dial(self) -> None:
        self._base = (self.server.settings.public_url or f"http://{self.address}").rstrip("/")
        texts = {k: v if isinstance(v, str) else json.dumps(v) for k, v in self.variables.items()}
        twiml = await self._fetch(f"{self._base}/voice?{urlencode(texts)}".rstrip("?"))
        (connect,) = twiml
        (relay,) = connect
        self._action, url = connect.attrib["action"], relay.attrib["url"]
        await self.connect(self._path(url), self._signed(url, {}))
        parameters = {each.get("name"): each.get("value") for each in relay}
        call = {"callSid": self.caller.id, "from": self.caller.number or "", "direction": "inbound"}
        await self.post({"type": "setup", **call, "customParameters": parameters})

    async def say(self, text: str) -> None:
        await self.post({"type": "prompt", "voicePrompt": text, "last": True})

    async def talk_over(self) -> None:
        heard = "".join(each["content"] for each in self.transcript[-1:] if each["role"] == "agent")
        self.play("", is_last=True)
        await self.post({"type": "interrupt", "utteranceUntilInterrupt": heard})

    async def receive(self, frame: Frame) -> None:
        if frame["type"] == "text":
            self.play(frame["token"], frame["last"])
        elif frame["type"] == "end":
            await self.socket.close()
            twiml = await self._fetch(self._action, HandoffData=frame["handoffData"])
            if (person := twiml.find("Dial/*")) is None:
                self.emit(Ended())
            else:
                url = person.get("url")
                briefing = (await self._fetch(url)).findtext("Say", "") if url else ""
                self.emit(Ended(person.text, briefing))

    async def _fetch(self, url: str, **fields: str) -> ElementTree.Element:
        form = {"CallSid": self.caller.id, **fields}
        async with httpx.AsyncClient(verify=tls_context(), trust_env=False) as http:
            local = f"http://{self.address}{self._path(url)}"
            response = await http.post(local, data=form, headers=self._signed(url, form))
        return ElementTree.fromstring(response.raise_for_status().content)

    def _path(self, url: str) -> str:
        """Whatever the public address is, the request goes to the chat's own server."""
        return url.partition("://")[2].removeprefix(self._base.partition("://")[2])

    def _signed(self, url: str, form: dict[str, str]) -> dict[str, str]:
        signer = RequestValidator(self.server.settings.secret)
        return {"X-Twilio-Signature": signer.compute_signature(url, form)}
