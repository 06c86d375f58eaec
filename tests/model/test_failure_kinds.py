"""A `ModelError` says what kind of failure it was, also after passing through a platform's SDK."""

import pytest

from toolspan import Agent, App, ModelError
from toolspan.testing import Step

FAILURES = [
    (Step(status=503, retry_after=3600), "outage"),
    (Step(status=429, retry_after=3600), "outage"),
    (Step("insufficient_quota", status=429), "access"),
    (Step(status=404), "access"),
    (Step(status=422), "request"),
    ("", "reply"),
]


async def test_the_kind_reaches_the_chat(toolspan_backend, scripted_model):
    async with App(Agent()).chat(toolspan_backend, model=scripted_model.model) as chat:
        for step, kind in FAILURES:
            scripted_model.otherwise = step
            with pytest.raises(ModelError) as raised:
                await chat.send("Hello.")
            assert raised.value.kind == kind
