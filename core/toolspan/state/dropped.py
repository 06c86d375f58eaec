"""Stored values that today's program has no place for. The log has only their names."""

import logging
from collections.abc import Iterable
from typing import Any

from toolspan.objects.classes import Layout, layout_of
from toolspan.objects.contents import FIELDS_SET
from toolspan.state.nodes import data_names

log = logging.getLogger("toolspan")


def has_fixed_attributes(layout: Layout) -> bool:
    """Whether it has no room for a removed field. Any other object keeps it, for a rollback."""
    is_named_tuple = layout.base is tuple and layout.fields is not None
    return is_named_tuple or (bool(layout.slots) and not layout.has_dict)


def dropped_fields(cls: type, unexpected: set[str], added: set[str]) -> list[str]:
    """A phrase for each stored attribute that the class no longer has."""
    hint = f", if it was renamed to {' or '.join(sorted(added))}" if added else ""
    removed = unexpected - {*layout_of(cls).slots, FIELDS_SET}
    return [f"{cls.__name__}.{name}{hint}" for name in removed]


def log_dropped(conversation_id: str, phrases: set[str], unread: Iterable[Any]) -> None:
    """Log these phrases, and the data of any agent or toolset among the unread table entries."""
    for node in unread:
        if names := ", ".join(data_names(node)):
            phrases.add(f"{names} of {node.get('like', node['$'])}, which the app no longer has")
    if phrases:
        log.warning(
            "The code has changed, so conversation %r goes on without these stored values: %s.",
            conversation_id,
            "; ".join(sorted(phrases)),
        )
