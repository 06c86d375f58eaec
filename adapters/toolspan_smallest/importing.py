"""Tools that were written with Smallest's decorator."""

from typing import Any

from smallestai.atoms.crew.tools.decorator import FunctionToolInfo
from smallestai.atoms.crew.tools.schema import extract_function_schema

from toolspan import Tool


def import_tool(source: Any) -> Tool:
    """A decorated function or method. Smallest's schema loses types, so the signature is used."""
    info: FunctionToolInfo = source.__tool_info__
    is_given = info.description != extract_function_schema(info.function, info.name).description
    return Tool(source, name=info.name, description=info.description if is_given else None)
