"""Limits on what one call may carry. Each is far above real use."""

MAX_ARGUMENT_CHARACTERS = 1_000_000
MAX_ARGUMENT_DEPTH = 200  # Where pydantic's JSON parser stops.
MAX_RESULT_CHARACTERS = 1_000_000
MAX_REPLY_BYTES = 100_000_000  # As streamed, which takes a few hundred bytes for each token.
MAX_STATE_BYTES = 2_000_000
MAX_TASK_DEPTH = 20
MAX_BACKGROUND_CALLS = 20  # Running at once, in one conversation.
MAX_BACKGROUND_SECONDS = 600.0  # For a tool with no timeout of its own.
MAX_TUPLE_DEPTH = 50  # In stored state. Other objects may nest to any depth.
