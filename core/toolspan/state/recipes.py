"""Live objects that a constructor made. It runs again when state is opened, only to supply them."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from types import CellType, FunctionType
from typing import Any

from toolspan.objects.classes import PROCESS_PACKAGES, Kind, is_library, layout_of, package_of
from toolspan.objects.contents import is_live
from toolspan.objects.live_data import storable_attributes
from toolspan.objects.paths import Finder, Path, children, paths_in
from toolspan.state.baselines import Baseline, baseline_hiding_keys
from toolspan.state.cached import CachedValues
from toolspan.state.changes import IsShared, Original
from toolspan.state.picks import is_other_pick
from toolspan.state.problems import Loss
from toolspan.tools.holder import ToolHolder

_MAX_TRIES = 16
_SWITCHED = (
    "is not the function that its constructor picked at first. Keep the choice in an attribute, "
    "and read that in one function"
)
_LIBRARY_DEPTH = 6  # How far into a library's object we look for the conversation's data.


@dataclass(eq=False)
class Recipe:
    """One run of a constructor.

    `source` is the sample or template that `root` was made like, or the call that made it.
    """

    source: Any
    root: Any
    made: list["Made"] = field(default_factory=list)
    is_checked: bool = False


@dataclass(eq=False)
class Made:
    """A live object that a recipe supplies, or one that holds it or is held by it."""

    recipe: Recipe
    path: Path
    value: Any
    is_in_closure: bool = False
    """It is a closure's variable, which no stored object leads to."""
    is_shared: bool = False
    """The constructor gives the same one every time, so nothing in it is the conversation's."""
    baseline: Baseline | None = None
    original: Original | None = None
    """A live object as it was made, unless it is only a part of another."""

    def compare(self, other: Any) -> None:
        """Use `other`, which a second run of the constructor made in its place, as the baseline."""
        self.is_shared = other is self.value
        if self.original:
            self.original.always_stored = self.original.differences(storable_attributes(other))
        self.set_baseline(other)

    def set_baseline(self, pristine: Any) -> None:
        is_object = layout_of(type(pristine)).kind is Kind.OBJECT
        if self.is_in_closure or (self.path and is_object and not isinstance(pristine, ToolHolder)):
            self.baseline = baseline_hiding_keys(pristine)


class Recipes:
    """Records which constructor made each live object. `construct` runs a recipe's source again."""

    def __init__(
        self, construct: Callable[[Any], Any], tabled: set[int], is_shared: IsShared
    ) -> None:
        self.tabled = tabled
        """The ids of the objects that go in the table or by name, including all that are made."""
        self.made: dict[int, Made] = {}
        self.recorded: dict[int, Any] = {}
        """The agents, toolsets and userdata whose live objects are accounted for."""
        self.switched: list[Loss] = []
        """The functions that a recipe picked in place of those that the conversation had."""
        self.with_secrets: dict[int, Any] = {}
        """The clients that cannot be made again, as their secrets are not stored."""
        self.construct, self.is_shared = construct, is_shared
        self.cached = CachedValues(is_shared)

    def add(self, made: Made, *, is_inside: bool = False) -> None:
        if self.made.setdefault(id(made.value), made) is made:
            made.recipe.made.append(made)
            self.tabled.add(id(made.value))
            if not is_inside and is_live(made.value):
                made.original = Original(made.value, self.is_shared)

    def remove(self, values: list[Any]) -> None:
        """Forget that a recipe supplies these objects."""
        for made in filter(None, [self.made.pop(id(each), None) for each in values]):
            made.recipe.made.remove(made)

    def record_live_objects(
        self, root: Any, source: Any, is_foreign: Callable[[Any], bool]
    ) -> Recipe:
        """Record the live objects that a constructor has made. `is_foreign` tells its arguments."""
        recipe, supplied = Recipe(source, root), list[Made]()
        self.recorded[id(root)] = root
        found: dict[int, tuple[Path, Any, Any]] = {id(root): ((), root, None)}
        waiting: list[tuple[Any, Path, int, bool]] = [(root, (), 0, False)]
        for value, path, depth, is_in_closure in waiting:
            self.cached.watch(value)
            if is_live(value) or depth:
                supplied.append(Made(recipe, path, value, is_in_closure))
                supplied += [Made(recipe, *each) for each in _owners(value, found)]
            depth = _depth_inside(value, depth)
            for step, child in children(value).items() if depth <= _LIBRARY_DEPTH else ():
                if id(child) in self.made or id(child) in self.recorded or is_foreign(child):
                    continue
                if id(child) not in found:
                    found[id(child)] = ((*path, step), child, value)
                    is_cell = _is_own_function(child) or (type(child) is CellType and is_in_closure)
                    waiting.append((child, (*path, step), depth, is_cell))
                elif depth:
                    supplied.append(Made(recipe, found[id(child)][0], child))
        self.recorded |= {k: v for k, (_, v, _) in found.items() if isinstance(v, ToolHolder)}
        inside = {id(value) for value, _, depth, _ in waiting if depth}
        for made in sorted(supplied, key=lambda each: not each.is_in_closure):
            self.add(made, is_inside=id(made.value) in inside)
        return recipe

    def record_addition(self, owner: Any, name: str, value: Any) -> None:
        """Record the live objects in an attribute that a deploy has added to a constructor."""
        made = self.made[id(owner)]
        for path, each in paths_in(value):
            if is_live(each):
                self.add(Made(made.recipe, (*made.path, f".{name}", *path), each))

    def construct_alike(self, source: Any, picks: list[Any]) -> Any:
        """Run a recipe. It may pick a function at random, so repeat it until it picks as before."""
        for _ in range(_MAX_TRIES):
            finder = Finder(root := self.construct(source))
            found = [(finder.find(tuple(path)), pick) for path, pick in picks]
            if not (others := [each for each, pick in found if is_other_pick(pick, each)]):
                break
        self.switched += [Loss(each, _SWITCHED) for each in others]
        return root

    def supplier(self, value: Any) -> Made | None:
        """The record of how this object is made again, if it is. Its recipe is tried once first."""
        made = self.made.get(id(value))
        if made and not made.recipe.is_checked:
            self._check(made.recipe)
        return self.made.get(id(value))

    def _check(self, recipe: Recipe) -> None:
        recipe.is_checked, again = True, Finder(None)
        with suppress(Exception):  # Then it supplies nothing, which the caller reports.
            again = Finder(self.construct(recipe.source))
        for made in recipe.made.copy():
            # Classes go by name, since a mock has one of its own.
            if type(other := again.find(made.path)).__name__ == type(made.value).__name__:
                made.compare(other)
            else:
                self.remove([made.value])


def _owners(value: Any, found: dict[int, tuple[Path, Any, Any]]) -> Iterator[tuple[Path, Any]]:
    """The app's objects that lead to a live one. It may refer to them, so they are made too."""
    while (value := found[id(value)][2]) is not None:
        if layout_of(type(value)).kind is Kind.OBJECT:
            yield found[id(value)][:2]


def _depth_inside(value: Any, depth: int) -> int:
    """How far inside a library's objects this one's contents are."""
    if package_of(type(value).__module__) in PROCESS_PACKAGES:
        return _LIBRARY_DEPTH + 1  # An event loop leads to every other conversation.
    if isinstance(value, ToolHolder) and is_live(value):
        return _LIBRARY_DEPTH + 1  # So may a toolset that they all share.
    if type(value) is CellType:
        return depth
    if _is_own_function(value) or layout_of(type(value)).kind is Kind.OBJECT:
        return 0
    return depth + 1 if depth or is_live(value) else 0


def _is_own_function(value: Any) -> bool:
    return type(value) is FunctionType and not is_library(value.__globals__.get("__name__", ""))
