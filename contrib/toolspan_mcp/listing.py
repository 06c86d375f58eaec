"""The SDK refuses a whole list for one tool that breaks the protocol, so each is mended first."""

import logging
from typing import Any

from mcp import types
from mcp.client import MCPMessage, SendNext

log = logging.getLogger("toolspan")


async def mend_listing(message: MCPMessage[Any], call_next: SendNext) -> dict[str, Any]:
    """Client middleware. It keeps only the fields that a toolset reads."""
    result = await call_next(message)
    if message.method != "tools/list" or not isinstance(result.get("tools"), list):
        return result
    return result | {"tools": [tool for each in result["tools"] if (tool := _mended(each))]}


def _mended(listed: Any) -> dict[str, Any] | None:
    try:
        # Servers often leave the type out, above all beside a union.
        schema: dict[str, Any] = {"type": "object"} | (listed.get("inputSchema") or {})
        properties, required = schema.get("properties") or {}, schema.pop("required", None) or []
        schema |= {"properties": properties} | ({"required": required} if required else {})
        tool = {"name": listed["name"], "description": listed.get("description")}
        tool["inputSchema"] = schema
        hints = listed.get("annotations")
        if isinstance(hints, dict) and hints.get("readOnlyHint") is True:
            tool["annotations"] = {"readOnlyHint": True}
        types.Tool.model_validate(tool)
        if (
            schema["type"] == "object"
            and isinstance(schema.get("$schema", ""), str)
            and all(isinstance(each, dict | bool) for each in properties.values())
            and isinstance(required, list)
            and all(isinstance(each, str) for each in required)
        ):
            return tool
    except (AttributeError, KeyError, TypeError, ValueError):
        pass
    name = listed.get("name") if isinstance(listed, dict) else None
    log.warning("The MCP tool %r is left out, because its definition breaks the protocol", name)
    return None
