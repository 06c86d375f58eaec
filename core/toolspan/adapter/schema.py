"""For adapters that translate tools into a platform's form."""

from toolspan.agents.tables import ToolList
from toolspan.tools.dialects import Dialect, keep_only, unroll
from toolspan.tools.schema import Schema, map_children, subschemas

__all__ = ["Dialect", "Schema", "ToolList", "keep_only", "map_children", "subschemas", "unroll"]
