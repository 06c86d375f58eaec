"""Make objects from their contents. No constructor, validator or post-init runs."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from random import Random
from typing import Any

from toolspan.objects.classes import IMMUTABLE_BASES, METHODS, layout_of
from toolspan.objects.contents import FIELDS_SET, is_value

_set = object.__setattr__


class Builder:
    """Allocates objects first and fills them later, so that neither depth nor cycles matter."""

    def __init__(self) -> None:
        self.waiting: deque[Callable[[], None]] = deque()
        """The work of filling what has only been allocated."""
        self._hashed: list[Callable[[], None]] = []

    def allocate(self, cls: Any, items: Sequence[Any] = ()) -> Any:
        """An empty instance. An immutable one must be given its items now."""
        base = layout_of(cls).base
        if base in METHODS:
            return getattr(*items)
        if base is partial:
            self.finish()
            return partial.__new__(cls, items[0], *items[1], **items[2])
        if base is frozenset and not all(map(is_value, items)):
            self.finish()
        if base in IMMUTABLE_BASES:
            return base.__new__(cls, items if base in (tuple, frozenset) else items[0])
        return base.__new__(cls) if base else _allocator(cls)(cls)

    def fill(self, value: Any, attributes: dict[str, Any], items: Sequence[Any] = ()) -> None:
        """Replace all that the object holds."""
        base = layout_of(type(value)).base
        if base is deque:
            deque.__init__(value, items, attributes.pop("maxlen", None))
        elif base and base not in IMMUTABLE_BASES:
            keys = items if base is set else items[::2] if issubclass(base, dict) else ()
            if all(map(is_value, keys)):
                _set_items(value, base, items)
            else:  # A key's hash may depend on attributes that it does not have yet.
                self._hashed.append(partial(_set_items, value, base, items))
        set_attributes(value, attributes)

    def finish(self) -> None:
        """Fill everything."""
        while self.waiting:
            self.waiting.popleft()()
        while self._hashed:
            self._hashed.pop()()


def _allocator(cls: type) -> Callable[[type], Any]:
    """The `__new__` of the nearest base that is written in C, which calls nothing of the user's."""
    found = (vars(base).get("__new__") for base in cls.__mro__)
    return next(each for each in found if type(each) in METHODS)  # type: ignore[return-value]


def _set_items(value: Any, base: Any, items: Sequence[Any]) -> None:
    base.clear(value)
    if issubclass(base, dict):
        for key, item in zip(items[::2], items[1::2], strict=True):
            base.__setitem__(value, key, item)
    else:
        (set.update if base is set else base.extend)(value, items)


def set_attributes(value: Any, attributes: dict[str, Any]) -> None:
    """Replace all of an object's attributes."""
    cls = type(value)
    layout = layout_of(cls)
    if cls is Random:
        value.setstate(attributes["state"])
        return
    for name in layout.slots:
        if name in attributes:
            _set(value, name, attributes.pop(name))
        else:
            with suppress(AttributeError):
                object.__delattr__(value, name)
    if layout.is_model:
        _set_model_attributes(value, attributes)
    elif "__dict__" in attributes:  # A dict whose keys are its attributes.
        _set(value, "__dict__", value)
    elif layout.has_dict:
        own = object.__getattribute__(value, "__dict__")
        transient = {name: own[name] for name in layout.transient if name in own}
        own.clear()
        own.update(transient, **attributes)


def _set_model_attributes(model: Any, attributes: dict[str, Any]) -> None:
    """As `model_construct` does, but that calls `model_post_init`."""
    cls = type(model)
    private = extra = None
    if names := cls.__private_attributes__:
        private = {name: attributes.pop(name) for name in names if name in attributes}
    listed = attributes.pop(FIELDS_SET, None)
    given = set(attributes) if listed is None else set(listed.splitlines())
    if cls.model_config.get("extra") == "allow":
        known = {*cls.model_fields, *layout_of(cls).cached}
        extra = {name: attributes.pop(name) for name in list(attributes) if name not in known}
    _set(model, "__dict__", attributes)
    _set(model, "__pydantic_fields_set__", given)
    is_root = cls.__pydantic_root_model__  # That has class attributes in place of these two slots.
    if not is_root:
        _set(model, "__pydantic_extra__", extra)
    if private is not None or not is_root:
        _set(model, "__pydantic_private__", private)
