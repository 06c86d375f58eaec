import pytest

pytest.importorskip("mcp.server")

from toolspan.testing.conformance import ConformanceSuite


class TestMCP(ConformanceSuite):
    backend = "mcp"
