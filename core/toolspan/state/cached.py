"""A `cached_property` that holds something live is left out, apart from what tools change in it."""

from collections.abc import Callable
from typing import Any
from weakref import WeakSet

from toolspan.objects.classes import Kind, layout_of
from toolspan.objects.contents import attributes_of, is_mutable, must_be_made_again
from toolspan.objects.live_data import storable_attributes
from toolspan.state.changes import IsShared, Original

_always_alike: WeakSet[Callable[[Any], Any]] = WeakSet()
"""The properties that have made the same data twice, which need not be tried again."""


class _WatchedAttributes(dict[str, Any]):
    """An object's `__dict__`. A `cached_property` sets an item in it, which an assignment does not.

    This shows the value before any tool has used it, with no need to run the property twice.
    """

    note: Callable[[Any], None]

    def __setitem__(self, name: str, value: Any) -> None:
        super().__setitem__(name, value)
        self.note(value)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (), None, None, iter(self.items())


class CachedValues:
    """Tracks what a conversation's tools change inside the values of cached properties."""

    def __init__(self, is_shared: IsShared) -> None:
        self._is_shared = is_shared
        self._originals: dict[int, tuple[Any, Original]] = {}

    def watch(self, owner: Any) -> None:
        """Note what the object's properties have made, and what they make from now on."""

        def note(value: Any) -> None:
            if id(value) not in self._originals and self._is_made_again(value, owner):
                self._originals[id(value)] = value, Original(value, self._is_shared)

        if has_cached_properties(owner) and type(vars(owner)) is dict:
            attributes = _WatchedAttributes(vars(owner))
            attributes.note = note
            object.__setattr__(owner, "__dict__", attributes)
            for name in layout_of(type(owner)).cached & attributes.keys():
                note(attributes[name])

    def changes(self, owner: Any) -> dict[str, tuple[dict[str, Any], list[str]]]:
        """By property: the attributes to store, and the changes that cannot be stored."""
        found = {}
        for name in sorted(layout_of(type(owner)).cached & vars(owner).keys()):
            if self._is_made_again(value := vars(owner)[name], owner):
                found[name] = self._changes(owner, name, value)
        return found

    def restore(self, owner: Any, name: str, attributes: dict[str, Any]) -> None:
        """Run the property, and put the stored attributes over what it makes."""
        if name not in layout_of(type(owner)).cached:  # A deploy has removed it.
            return
        value = getattr(owner, name)
        if id(value) in self._originals:
            self._originals[id(value)][1].always_stored.update(attributes)
        for key, each in attributes.items():
            object.__setattr__(value, key, each)

    def _is_made_again(self, value: Any, owner: Any) -> bool:
        return not self._is_shared(value) and must_be_made_again(value, owner)

    def _changes(self, owner: Any, name: str, value: Any) -> tuple[dict[str, Any], list[str]]:
        make, may_differ = getattr(type(owner), name).func, False
        if known := self._originals.get(id(value)):
            is_own = layout_of(type(value)).kind is Kind.OBJECT
            may_differ = is_own and not (known[1].always_stored or make in _always_alike)
            changes, lost = known[1].changes(value)
            if not (lost or may_differ) and changes.keys() <= known[1].always_stored:
                return changes, lost
        # The property runs again, as it may give every conversation the same object, or a new id.
        try:
            again = make(owner)
        except Exception:
            again = None
        if again is value:
            _always_alike.add(make)
            return {}, []
        if not known:  # A tool has only just made the owner, or has set the attribute itself.
            if type(again) is not type(value):
                return {}, ["value"]
            known = self._originals[id(value)] = value, Original(again, self._is_shared)
        elif may_differ and type(again) is type(value):
            differing = known[1].differences(storable_attributes(again))
            known[1].always_stored |= differing
            if not differing:
                _always_alike.add(make)
        changes, lost = known[1].changes(value)
        shared = {id(each) for each in attributes_of(again).values() if is_mutable(each)}
        return {key: each for key, each in changes.items() if id(each) not in shared}, lost


def has_cached_properties(value: Any) -> bool:
    layout = layout_of(type(value))
    return bool(layout.cached) and layout.kind is Kind.OBJECT and layout.has_dict
