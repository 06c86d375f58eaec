"""Refuses data that two imported tools share, since each tool would get its own copy of it."""

from collections.abc import Container, Iterable
from typing import Any

from toolspan.objects.classes import Kind, is_toolkit, layout_of
from toolspan.objects.contents import attributes_of, is_mutable
from toolspan.types.errors import DefinitionError


def check_no_common_data(holders: Iterable[Any], global_ids: Container[int]) -> None:
    """Refuse tools that are models, as LangChain's are, if they hold the same data of the app's."""
    first_holder: dict[int, Any] = {}
    for holder in holders:
        if not (is_toolkit(holder) and layout_of(type(holder)).is_model):
            continue
        for name, value in attributes_of(holder).items():
            is_apps = layout_of(type(value)).kind in (Kind.OBJECT, Kind.CONTAINER)
            if not is_apps or is_toolkit(value) or id(value) in global_ids or not is_mutable(value):
                continue
            if (other := first_holder.setdefault(id(value), holder)) is not holder:
                raise DefinitionError(
                    f"{type(other).__name__} and {type(holder).__name__} hold the same `{name}`, "
                    "but each would get its own copy in a conversation. Keep it on one toolkit, "
                    "and put that toolkit in tools=[...], not the list of its tools."
                )
