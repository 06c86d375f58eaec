"""What the platform makes of the SWML for its model."""

import re
from functools import reduce
from typing import Any

_TEMPLATE = re.compile(r"[$%]\{([^{}]*)\}")


def expanded(text: str, global_data: dict[str, Any]) -> str:
    """Expanded twice over, as the documentation does not say that a value is left alone."""

    def value(template: re.Match[str]) -> str:
        root: Any = {"global_data": global_data}
        path = template[1].split(".")
        return str(reduce(lambda at, key: at.get(key, "") if type(at) is dict else "", path, root))

    return _TEMPLATE.sub(value, _TEMPLATE.sub(value, text))


def base_prompt(prompt: dict[str, Any]) -> str:
    """The text that comes before every step's."""
    parts = [prompt.get("text"), *map(_section_text, prompt.get("pom", ()))]
    return "\n\n".join(filter(None, parts))


def _section_text(section: dict[str, Any]) -> str:
    lines = [section.get("title"), section.get("body"), *section.get("bullets", ())]
    return "\n".join(filter(None, [*lines, *map(_section_text, section.get("subsections", ()))]))


def tool_of(function: dict[str, Any]) -> dict[str, Any]:
    """A SWAIG function in the form that the model takes."""
    shown = {key: function[key] for key in ("description", "parameters") if key in function}
    return {"type": "function", "function": {"name": function["function"]} | shown}
