"""The contract of a backend, as tests. Inherit `ConformanceSuite` and name the backend."""

from pkgutil import iter_modules

import pytest

pytest.register_assert_rewrite(*(f"{__name__}.{each.name}" for each in iter_modules(__path__)))

from toolspan.testing.conformance.approval import ApprovalRules
from toolspan.testing.conformance.arguments import ArgumentRules
from toolspan.testing.conformance.claims import ClaimRules
from toolspan.testing.conformance.control import ControlRules
from toolspan.testing.conformance.faults import FaultRules
from toolspan.testing.conformance.handoffs import HandoffRules
from toolspan.testing.conformance.interop import ExportRules, ImportRules
from toolspan.testing.conformance.interruptions import InterruptionRules
from toolspan.testing.conformance.lifecycle import LifecycleRules
from toolspan.testing.conformance.models import ModelRules
from toolspan.testing.conformance.offers import OfferRules
from toolspan.testing.conformance.records import RecordRules
from toolspan.testing.conformance.results import ResultRules
from toolspan.testing.conformance.serving import ServingRules
from toolspan.testing.conformance.silence import SilenceRules
from toolspan.testing.conformance.speech import SpeechRules
from toolspan.testing.conformance.state import StateRules
from toolspan.testing.conformance.tasks import TaskRules


class ConformanceSuite(
    ArgumentRules,
    ResultRules,
    StateRules,
    HandoffRules,
    TaskRules,
    OfferRules,
    ControlRules,
    SpeechRules,
    InterruptionRules,
    SilenceRules,
    LifecycleRules,
    RecordRules,
    ApprovalRules,
    FaultRules,
    ModelRules,
    ClaimRules,
    ExportRules,
    ImportRules,
    ServingRules,
):
    """Set `backend`, and `settings` if it needs any.

    A rule for a feature that the backend declares absent must fail. If it passes, that fails.
    An adapter with `export` also needs `run_exported`, a plugin that imports tools needs
    `native_tool`, and a server may need `serve_settings`.
    """


__all__ = ["ConformanceSuite"]
