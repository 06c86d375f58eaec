"""The wording of the error for values that could not be stored."""

from typing import Any, NamedTuple

from toolspan.objects.paths import paths_in

_FIX = (
    "Keep a live object in App(dependencies=...) or in a cached_property, or make it in the "
    "agent's constructor, and keep what it must remember in userdata."
)
_SECRET_FIX = (
    "Keep a client and its secret in App(dependencies=...), or read the secret from an environment "
    "variable. To have a caller's own secret stored, put it in userdata as text."
)
_MAX_REPORTED = 5


class Loss(NamedTuple):
    """A value that could not be stored. The `reason` follows its path in a sentence."""

    value: Any
    reason: str
    is_secret: bool = False


def describe(losses: list[Loss], roots: dict[str, Any]) -> list[str]:
    """A sentence on where each value is among the roots and why it was lost, and then the fix."""
    reasons = {id(each.value): each.reason for each in losses}
    paths: dict[int, str] = {}
    for name, root in roots.items():
        found = {id(v): name + "".join(p) for p, v in paths_in(root) if id(v) in reasons}
        paths = {key: path.replace("._given", ".tools") for key, path in found.items()} | paths
    elsewhere = "An argument of a constructor or a variable of its closure"
    problems = [f"{paths.get(key, elsewhere)} {reason}." for key, reason in reasons.items()]
    fix = _SECRET_FIX if any(each.is_secret for each in losses) else _FIX
    return [*problems[:_MAX_REPORTED], fix]
