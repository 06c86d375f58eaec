"""Attributes that stored state lacks: settings that were left out, and what a deploy has added."""

from contextlib import suppress
from typing import Any

from toolspan.agents.templates import Templates
from toolspan.objects.classes import layout_of
from toolspan.objects.contents import FIELDS_SET, attributes_of, is_only_data
from toolspan.objects.paths import Finder
from toolspan.state.baselines import Baseline, Baselines
from toolspan.state.classes import NO_DEFAULT, default_of, is_required
from toolspan.state.nodes import MISSING
from toolspan.state.recipes import Recipes


class MissingAttributes:
    """Supplies attributes from a field's default, the baseline, or a new run of the constructor."""

    def __init__(self, templates: Templates, baselines: Baselines, recipes: Recipes) -> None:
        self._templates, self._baselines, self._recipes = templates, baselines, recipes

    def add(
        self,
        cls: Any,
        attributes: dict[str, Any],
        missing: set[str],
        kept: list[str],
        baseline: Baseline,
        own: Any,
    ) -> None:
        """Complete the attributes of `own`. Those in `kept` were left out, and the rest are new."""
        if layout_of(cls).is_model and FIELDS_SET not in attributes:
            attributes[FIELDS_SET] = "\n".join(cls.model_fields.keys() & {*attributes, *kept})
        for name in missing.intersection(layout_of(cls).fields or ()):
            if name in kept and name in baseline.attributes:
                continue
            if (default := default_of(cls, name, attributes)) is not NO_DEFAULT:
                attributes[name] = default
            elif name not in baseline.attributes and is_required(cls, name):
                raise ValueError(f"it has no value for {cls.__name__}.{name}; give that a default")
        missing -= attributes.keys() | baseline.closures.difference(kept)
        wanted = {name: each for name, each in baseline.attributes.items() if name in missing}
        attributes |= self.copied(wanted, baseline, own)
        for name in wanted.keys() - kept:
            if baseline.name is None:
                self._recipes.record_addition(own, name, wanted[name])
            elif name not in baseline.settings:
                value = self.made_anew(baseline, name)
                if value is wanted[name] or (value is not MISSING and is_only_data(value)):
                    attributes[name] = value

    def copied(self, wanted: dict[str, Any], baseline: Baseline, own: Any) -> dict[str, Any]:
        """Copies of these attributes of the baseline, for `own` alone."""
        if baseline.name is None:
            return wanted
        return self._templates.copied(wanted, self._baselines.samples[baseline.name], own)

    def made_anew(self, baseline: Baseline, name: str) -> Any:
        """Run the constructor again for one attribute, which may have to be unique, as an id is."""
        if baseline.name:
            root, path = self._baselines.origins[baseline.name]
            with suppress(Exception):  # The constructor may need arguments.
                return attributes_of(Finder(self._recipes.construct(root)).find(path))[name]
        return MISSING
