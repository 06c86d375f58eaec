"""Before Python 3.12, pydantic takes only the `TypedDict` of `typing_extensions`."""

import sys
import typing
from types import UnionType
from typing import Any, NotRequired, Required, Union, get_args, get_origin

import typing_extensions


def with_known_typed_dicts(annotation: Any, inside: tuple[type, ...] = ()) -> Any:
    """The annotation with each `typing.TypedDict` in it declared again, unless it is recursive."""
    if sys.version_info >= (3, 12) or annotation in inside:
        return annotation
    if typing.is_typeddict(annotation):
        fields = {}
        for name, hint in typing.get_type_hints(annotation, include_extras=True).items():
            hint = with_known_typed_dicts(hint, (*inside, annotation))
            is_marked = get_origin(hint) in (Required, NotRequired)
            fields[name] = (
                hint if is_marked or name in annotation.__required_keys__ else NotRequired[hint]
            )
        declare: Any = typing_extensions.TypedDict
        declared = declare(annotation.__name__, fields)
        declared.__doc__ = annotation.__doc__
        return declared
    origin, old = get_origin(annotation), get_args(annotation)
    new = tuple(with_known_typed_dicts(each, inside) for each in old)
    if all(one is other for one, other in zip(old, new, strict=True)):
        return annotation
    return (Union if origin is UnionType else origin)[new if new[1:] else new[0]]
