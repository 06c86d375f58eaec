"""The contract of a backend, as tests. Inherit `ConformanceSuite` and name the backend."""

import pytest

pytest.register_assert_rewrite(
    *(
        f"{__name__}.{name}"
        for name in (
            "approval",
            "arguments",
            "control",
            "faults",
            "handoffs",
            "interruptions",
            "lifecycle",
            "models",
            "results",
            "rig",
            "speech",
            "state",
        )
    )
)

from toolspan.testing.conformance.approval import Approval
from toolspan.testing.conformance.arguments import Arguments
from toolspan.testing.conformance.control import Control
from toolspan.testing.conformance.faults import Faults
from toolspan.testing.conformance.handoffs import Handoffs
from toolspan.testing.conformance.interruptions import Interruptions
from toolspan.testing.conformance.lifecycle import Lifecycle
from toolspan.testing.conformance.models import Models
from toolspan.testing.conformance.results import Results
from toolspan.testing.conformance.speech import Speech
from toolspan.testing.conformance.state import State


class ConformanceSuite(
    Arguments,
    Results,
    State,
    Handoffs,
    Control,
    Speech,
    Interruptions,
    Lifecycle,
    Approval,
    Faults,
    Models,
):
    """Set `backend`, and `settings` if it needs any.

    A rule for a feature that the backend declares absent must fail. If it passes, that fails.
    """


__all__ = ["ConformanceSuite"]
