"""A tool call's way to its tool: validation, middleware and approval."""
