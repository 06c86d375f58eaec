import pytest

from toolspan.testing.conformance import ConformanceSuite
from toolspan_relay import toolspan_backends

BACKENDS = {each.name: each for each in toolspan_backends()}
OUTLAST_THE_WAIT = (
    "test_a_late_handoff_waits_for_the_step",
    "test_caller_speaks_during_a_long_lookup",
)


@pytest.fixture(autouse=True)
def short_wait_for_a_tool_that_is_held(request, monkeypatch):
    if request.node.originalname in OUTLAST_THE_WAIT:
        monkeypatch.setattr("toolspan.runtime.interruptions.CATCH_UP_SECONDS", 0.01)


class TestTwilio(ConformanceSuite):
    backend = BACKENDS["twilio"]


class TestElevenLabs(ConformanceSuite):
    backend = BACKENDS["elevenlabs"]


class TestRetell(ConformanceSuite):
    backend = BACKENDS["retell"]
