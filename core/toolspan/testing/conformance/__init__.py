"""The contract of a backend, as tests. Inherit `ConformanceSuite` and name the backend."""

import pytest

pytest.register_assert_rewrite(
    *(
        f"{__name__}.{name}"
        for name in (
            "approval",
            "arguments",
            "claims",
            "control",
            "faults",
            "handoffs",
            "interop",
            "interruptions",
            "lifecycle",
            "models",
            "offers",
            "records",
            "results",
            "rig",
            "serving",
            "silence",
            "speech",
            "state",
            "tasks",
        )
    )
)

from toolspan.testing.conformance.approval import Approval
from toolspan.testing.conformance.arguments import Arguments
from toolspan.testing.conformance.claims import Claims
from toolspan.testing.conformance.control import Control
from toolspan.testing.conformance.faults import Faults
from toolspan.testing.conformance.handoffs import Handoffs
from toolspan.testing.conformance.interop import Exports, Imports
from toolspan.testing.conformance.interruptions import Interruptions
from toolspan.testing.conformance.lifecycle import Lifecycle
from toolspan.testing.conformance.models import Models
from toolspan.testing.conformance.offers import Offers
from toolspan.testing.conformance.records import Records
from toolspan.testing.conformance.results import Results
from toolspan.testing.conformance.serving import Serving
from toolspan.testing.conformance.silence import Silence
from toolspan.testing.conformance.speech import Speech
from toolspan.testing.conformance.state import State
from toolspan.testing.conformance.tasks import Tasks


class ConformanceSuite(
    Arguments,
    Results,
    State,
    Handoffs,
    Tasks,
    Offers,
    Control,
    Speech,
    Interruptions,
    Silence,
    Lifecycle,
    Records,
    Approval,
    Faults,
    Models,
    Claims,
    Exports,
    Imports,
    Serving,
):
    """Set `backend`, and `settings` if it needs any.

    A rule for a feature that the backend declares absent must fail. If it passes, that fails.
    An adapter with `export` also needs `run_exported`, a plugin that imports tools needs
    `native_tool`, and a server may need `serve_settings`.
    """


__all__ = ["ConformanceSuite"]
