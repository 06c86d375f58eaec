"""The bases of an adapter's settings, which are its `[backends.<name>]` table."""

from collections.abc import Mapping
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, PositiveFloat, ValidationError

from toolspan.tools.dialects import Dialect
from toolspan.types.errors import ConfigError, suggest

M = TypeVar("M", bound=BaseModel)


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


def validated(kind: type[M], values: Mapping[str, Any], where: str) -> M:
    """Settings of that kind, or an error on one line."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise ConfigError(f"{where}: {explain(error, kind)}") from None


def explain(error: ValidationError, kind: type[BaseModel]) -> str:
    """The first fault, with its place and the nearest valid name. Never the value."""
    faults = error.errors(include_input=False)
    fault = next((each for each in faults if each["type"] == "extra_forbidden"), faults[0])
    place = ".".join(map(str, fault["loc"]))
    if fault["type"] != "extra_forbidden":
        return f"{place}{': ' if place else ''}{fault['msg'].removeprefix('Value error, ')}"
    for part in fault["loc"][:-1]:
        if part in kind.model_fields:
            kind = _model_in(kind.model_fields[str(part)].annotation) or kind
    return f"unknown key {place!r}. {suggest(str(fault['loc'][-1]), kind.model_fields)}"


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
