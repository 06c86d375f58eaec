"""A long list of flat records, stored by column, so that little Python code runs for each row."""

from collections.abc import Iterator
from itertools import chain, repeat
from operator import attrgetter, itemgetter
from typing import Any

from toolspan.objects.classes import Kind, layout_of
from toolspan.objects.contents import FIELDS_SET
from toolspan.state.table import Table

Columns = dict[str, list[Any]]


def claim_columns(rows: list[Any], table: Table) -> Columns | None:
    """The attributes of records of one class, if each is a value or plain JSON of its own."""
    layout = layout_of(cls := type(rows[0]))
    if not _is_simple(cls) or len(set(map(type, rows))) > 1:
        return None
    attributes = list(map(vars, rows))
    names = tuple(attributes[0])
    if layout.fields != frozenset(names) or len(set(map(tuple, attributes))) > 1:
        return None
    columns = {name: list(map(itemgetter(name), attributes)) for name in names}
    nested = [each for each in columns.values() if not has_only_values(each)]
    if not (names and table.claim_if_plain(list(chain.from_iterable(nested)), holders=rows)):
        return None
    if layout.is_model:
        given = list(map(frozenset, map(attrgetter("__pydantic_fields_set__"), rows)))
        texts = {each: "\n".join(sorted(each)) for each in set(given)}
        columns[FIELDS_SET] = list(map(texts.__getitem__, given))
    return columns


def has_only_values(column: list[Any]) -> bool:
    return all(layout_of(cls).kind is Kind.VALUE for cls in set(map(type, column)))


def fits(cls: type, columns: Columns) -> bool:
    """Whether the class still has just these fields."""
    return (
        _is_simple(cls)
        and frozenset(columns) - {FIELDS_SET} == layout_of(cls).fields
        and (layout_of(cls).is_model == (FIELDS_SET in columns))
    )


def attributes_by_row(columns: Columns) -> Iterator[dict[str, Any]]:
    return map(dict, map(zip, repeat(tuple(columns)), zip(*columns.values(), strict=True)))


def rows_from(cls: Any, columns: Columns) -> list[Any]:
    """The records, if the columns fit their class."""
    given = columns.pop(FIELDS_SET, None)
    values: dict[str, Any] = {"__dict__": list(attributes_by_row(columns))}
    rows = list(map(object.__new__, repeat(cls, len(values["__dict__"]))))
    if given is not None:
        names = {text: text.splitlines() for text in set(given)}
        values["__pydantic_fields_set__"] = map(set, map(names.__getitem__, given))
        values["__pydantic_extra__"] = values["__pydantic_private__"] = repeat(None)
    for name, column in values.items():
        list(map(object.__setattr__, rows, repeat(name), column))
    return rows


def _is_simple(cls: Any) -> bool:
    """Whether all that an instance holds is in its `__dict__`."""
    layout = layout_of(cls)
    if layout.is_model and (cls.__private_attributes__ or cls.__pydantic_root_model__):
        return False
    is_open = layout.is_model and cls.model_config.get("extra") == "allow"
    return layout.has_dict and not (layout.slots or is_open)
