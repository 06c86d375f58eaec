"""Who is calling, from a platform's claims."""

from collections.abc import Mapping
from typing import Any

from toolspan.adapter import Caller


def caller_from(call_id: str, number: Any, *variables: Any) -> Caller:
    """Each set of variables that is a JSON object joins the metadata. One may be `user_id`."""
    metadata: dict[str, Any] = {}
    for each in variables:
        metadata |= each if isinstance(each, Mapping) else {}
    user_id = None if metadata.get("user_id") is None else str(metadata["user_id"])
    return Caller(call_id, user_id, str(number) if number else None, metadata)
