"""The bases of an adapter's settings, which are its `[backends.<name>]` table."""

from pydantic import BaseModel, ConfigDict, PositiveFloat

from toolspan.tools.dialects import Dialect


class Settings(BaseModel):
    """Refuses unknown keys, and keeps values out of its errors, as they may be secrets."""

    model_config = ConfigDict(
        extra="forbid",
        arbitrary_types_allowed=True,
        hide_input_in_errors=True,
        coerce_numbers_to_str=True,
        defer_build=True,
    )


class ModelSettings(Settings):
    """For a backend that calls the model itself."""

    tool_schema: Dialect = "canonical"
    """`strict` is OpenAI's strict mode. `portable` suits Gemini and Anthropic."""
    model_timeout: PositiveFloat = 30.0
    """Seconds to wait for the model before the turn fails."""
    apology: str = "Sorry, something went wrong on my side. Could you say that again?"
    """What a caller hears when the model fails."""
