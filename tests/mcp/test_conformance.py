import pytest

pytest.importorskip("mcp.server")

from toolspan.testing.conformance import ConformanceSuite


class TestMCP(ConformanceSuite):
    backend = "mcp"

    def serve_settings(self, port):
        return {"transport": "streamable-http", "port": port}
