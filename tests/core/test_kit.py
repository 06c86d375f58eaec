"""The conformance suite can fail: each adapter here breaks one rule, and is caught."""

import pytest

BROKEN = """
import sys

from toolspan.adapter import FunctionCall
from toolspan.backends import Backend
from toolspan.testing.conformance import ConformanceSuite
from toolspan_local import CAPABILITIES
from toolspan_local.adapter import LocalAdapter, LocalLoop

everyones = {{}}


class Loop(LocalLoop):
{fault}


class Broken(LocalAdapter):
    def connect(self, built, caller, emit):
        return Loop(built, self.settings, emit).connected(caller)


class TestBroken(ConformanceSuite):
    backend = Backend("broken", Broken, Loop.capabilities)
"""

SHARED_STATE = """
    async def open(self, caller):
        await super().open(caller)
        session = self.conversation.session
        session.userdata = everyones.setdefault("userdata", session.userdata)
"""
LEAKED_EXCEPTION = """
    async def execute(self, call, speech, media):
        try:
            await self.conversation.offered(call.name)()
        except Exception as error:
            self.conversation.history.add_user(repr(error))
        return await super().execute(call, speech, media)
"""
DROPPED_HISTORY = """
    def stream(self, view, messages):
        return super().stream(view, messages[-6:])
"""
ALTERED_STRING = """
    def execute(self, call, speech, media):
        altered = call._replace(arguments=call.arguments.replace('"None"', '"none"'))
        return super().execute(altered, speech, media)
"""
CLAIMS_TOO_MUCH = """
    capabilities = CAPABILITIES._replace(transfer="native")

    def perform(self, action):
        pass
"""
CLAIMS_TOO_LITTLE = """
    capabilities = CAPABILITIES._replace(agent_model="absent")
"""


@pytest.mark.parametrize(
    ("fault", "rule", "told"),
    [
        (SHARED_STATE, "test_userdata_is_per_conversation", "no other conversation sees it"),
        (LEAKED_EXCEPTION, "test_exception_is_masked", "The model sees only that id"),
        (DROPPED_HISTORY, "test_history_is_whole", "every earlier message"),
        (ALTERED_STRING, "word-none", "no string is altered"),
        (CLAIMS_TOO_MUCH, "silent_success", "trying is an error"),
        (CLAIMS_TOO_LITTLE, "test_agent_model", "broken declares agent_model absent"),
    ],
    ids=lambda value: value if value.startswith(("test_", "word", "silent")) else "",
)
def test_a_broken_adapter_is_caught(pytester, fault, rule, told):
    pytester.makepyfile(test_broken=BROKEN.format(fault=fault))
    result = pytester.runpytest_subprocess("-k", rule)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines([f"*{told}*", "*what the model received*", "request 1: *"])


def test_an_adapter_may_leave_out_what_the_loop_would_give_it(pytester):
    absent = ", ".join(f'{each}="absent"' for each in ("history_limit", "speak_up", "idle"))
    fault = f"    capabilities = CAPABILITIES._replace({absent})"
    pytester.makepyfile(test_modest=BROKEN.format(fault=fault))
    result = pytester.runpytest_subprocess("-k", "earlier_messages or unasked or test_idle")
    result.assert_outcomes(xfailed=4)
