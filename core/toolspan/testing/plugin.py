"""The pytest plugin. It loads in every test run, so it imports the rest only when it is used."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from toolspan.testing import RecordingContext, ScriptedModel


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("toolspan").addoption(
        "--toolspan-backend",
        action="append",
        metavar="NAME",
        help="run tests that use the toolspan_backend fixture on this backend only; repeatable",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "toolspan_needs(*features): skip on backends that lack one of these capabilities"
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "toolspan_backend" in metafunc.fixturenames:
        from toolspan.backends.discovery import installed_plugins

        named = metafunc.config.getoption("--toolspan-backend")
        installed = [backend.name for backend in installed_plugins().ready()]
        metafunc.parametrize("toolspan_backend", named or installed, indirect=True)


@pytest.fixture
def toolspan_backend(request: pytest.FixtureRequest) -> str:
    """The name of each installed backend in turn."""
    from toolspan.backends.discovery import installed_plugins

    backend = installed_plugins().backend(request.param)
    for marker in request.node.iter_markers("toolspan_needs"):
        for feature in marker.args:
            if not backend.capabilities.has(feature):
                pytest.skip(f"{backend.name} has no {feature}")
    return backend.name


@pytest.fixture
def scripted_model() -> Iterator[ScriptedModel]:
    """A running `ScriptedModel` with an empty script."""
    from toolspan.testing import ScriptedModel

    with ScriptedModel() as model:
        yield model


@pytest.fixture
def tool_context() -> RecordingContext:
    """A context for `tool.invoke`, which records what the tool said."""
    from toolspan.testing import RecordingContext

    return RecordingContext()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, Any]:
    report = yield
    if report.failed and (model := getattr(item, "funcargs", {}).get("scripted_model")):
        rule = dict(item.user_properties).get("toolspan_rule")
        if rule:
            report.sections.append(("rule broken", str(rule)))
        report.sections.append(("what the model received", model.transcript()))
    return report
