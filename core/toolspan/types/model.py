"""Which model answers, and where."""

import os
from typing import Any


class Model:
    """A model behind an OpenAI-compatible endpoint.

    Args:
        name: The model's name at that endpoint.
        base_url: The endpoint. The default is `OPENAI_BASE_URL`, then OpenAI's own.
        api_key: The key. The default is `OPENAI_API_KEY`.
        **params: Sent with every request, such as `temperature`.
    """

    def __init__(
        self, name: str, base_url: str | None = None, api_key: str | None = None, **params: Any
    ) -> None:
        self.name = name
        self.base_url = base_url
        self.api_key = api_key
        self.params = params

    @property
    def url(self) -> str:
        """The endpoint to use, with defaults applied."""
        url = self.base_url or os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com/v1"
        return url.strip().rstrip("/")

    @property
    def key(self) -> str:
        """The key to use. Never empty: SDKs insist on one, though local servers need none."""
        return (self.api_key or os.environ.get("OPENAI_API_KEY") or "").strip() or "none"

    @property
    def has_key(self) -> bool:
        """Whether a real key is set."""
        return self.key != "none"

    def for_agent(self, own: "Model") -> "Model":
        """An agent's own model. One that names no endpoint uses this model's endpoint and key."""
        if own.base_url:
            return own
        return Model(own.name, self.base_url, own.api_key or self.api_key, **own.params)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.name, self.base_url))

    def __repr__(self) -> str:
        return f"Model({self.name!r})"  # A URL can hold credentials too.
