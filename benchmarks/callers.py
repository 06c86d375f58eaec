"""The clients of the fault run. Each holds one conversation, and `say` gives the agent's answer."""

import asyncio
import json
import logging
from collections import Counter

import httpx
from checkout import next_step
from load_signalwire import Call

log = logging.getLogger("faults")

REPLY_SECONDS = 120  # As long as SignalWire waits.
IMPATIENT_SECONDS = 2
RETRY_SECONDS = 1
SENT_TWICE = 0.1


class Balancer:
    """Sends each request to either replica, and knows which have one in flight."""

    def __init__(self, replicas, http):
        self.replicas, self.http = replicas, http
        self.in_flight = Counter()
        self.retries = self.sent_twice = 0

    async def deliver(self, chance, path, read, **request):
        """Send the same request until `read(response)` gives a value. A few go twice at once."""
        first = chance.randrange(2)
        patience = chance.choice([IMPATIENT_SECONDS, REPLY_SECONDS])
        copies = [self._until_answered(first, patience, path, read, request)]
        if chance.random() < SENT_TWICE:
            self.sent_twice += 1
            copies.append(self._until_answered(first + 1, patience, path, read, request))
        return (await asyncio.gather(*copies))[0]

    async def _until_answered(self, turn, patience, path, read, request):
        while True:
            replica = self.replicas[turn % 2]
            turn += 1
            try:
                response = await self._post(replica, path, timeout=patience, **request)
                if response.is_client_error:
                    raise RuntimeError(f"HTTP {response.status_code}: {response.text}")
                if response.is_success and (answer := read(response)) is not None:
                    return answer
                failure = response.text[-300:]
            except httpx.ConnectError:  # Nothing was sent, so the other replica gets it.
                await asyncio.sleep(0.05)
                continue
            except httpx.TransportError as error:
                failure = type(error).__name__
            log.info("Port %d failed %.200s: %r", replica.port, request, failure)
            self.retries += 1
            patience = REPLY_SECONDS
            await asyncio.sleep(RETRY_SECONDS)

    async def _post(self, replica, path, **request):
        self.in_flight[replica] += 1
        try:
            return await self.http.post(f"http://127.0.0.1:{replica.port}{path}", **request)
        finally:
            self.in_flight[replica] -= 1


class AgnoCaller:
    """Sends its message again until a run completes. Half of them stream."""

    def __init__(self, balancer, id, chance):
        self.balancer, self.id, self.chance = balancer, id, chance
        self.streams = chance.random() < 0.5

    async def say(self, text):
        form = {"message": text, "session_id": self.id, "stream": json.dumps(self.streams)}
        path = "/agents/checkout/runs"
        return await self.balancer.deliver(self.chance, path, self._content, data=form)

    def _content(self, response):
        if not self.streams:
            run = response.json()
            return run["content"] if run["status"] == "COMPLETED" else None
        lines = response.text.splitlines()
        events = [json.loads(line[5:]) for line in lines if line.startswith("data:")]
        return next((each["content"] for each in events if each["event"] == "RunCompleted"), None)


class SignalWireCaller:
    """Plays the platform: it runs the model, carries `global_data` and sends unsigned webhooks.

    No source says whether the log shows the call that is being made, so half of them show it.
    """

    def __init__(self, balancer, id, chance):
        self.balancer, self.id, self.chance = balancer, id, chance
        self.shows_open_calls = chance.random() < 0.5
        self.call = Call(self._send, id)
        self.messages = []
        self.logs = {}

    async def say(self, text):
        if not self.messages:
            await self.call.dial()
        self.messages.append({"role": "user", "content": text})
        while not isinstance(step := next_step(self.messages), str):
            await self._run_batch(step)
        self.messages.append({"role": "assistant", "content": step})
        return step

    async def _run_batch(self, batch):
        ids = [f"call_{len(self.messages)}_{n}" for n in range(len(batch))]
        asked = [_asking(id, *each) for id, each in zip(ids, batch, strict=True)]
        shown = self.messages + asked if self.shows_open_calls else list(self.messages)
        raw = [{"role": each["role"], "content": each["content"]} for each in shown]
        self.logs = {"call_log": shown, "raw_call_log": raw}
        results = await asyncio.gather(*(self.call.use(name, **given) for name, given in batch))
        for id, entry, result in zip(ids, asked, results, strict=True):
            log.info("%s: %s gave %r", self.id, entry["tool_calls"], result)
            self.messages += [entry, {"role": "tool", "tool_call_id": id, "content": result}]

    async def _send(self, url, body):
        path, body = f"{url.path}?{url.query}", body | self.logs
        return await self.balancer.deliver(self.chance, path, httpx.Response.json, json=body)


def _asking(id, name, arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    asked = {"id": id, "type": "function", "function": function}
    return {"role": "assistant", "content": "", "tool_calls": [asked]}
