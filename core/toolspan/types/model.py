"""Which model answers, and where."""

import copy
import os
import re
from typing import Any
from urllib.parse import urlsplit

from toolspan.types.checks import check_count, check_type
from toolspan.types.errors import DefinitionError

_OPENAI = "https://api.openai.com/v1"
_BILLING_HEADERS = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}


class Model:
    """A model behind an OpenAI-compatible endpoint.

    Args:
        name: The model's name at that endpoint.
        base_url: The endpoint. The default is `OPENAI_BASE_URL`, then OpenAI's own.
        api_key: The key. For those two endpoints, the default is `OPENAI_API_KEY`.
        fallback: Asked when this model fails or stalls. With no `base_url` it uses this one's.
        token_budget: About how many tokens a request may have. Older turns are left out.
        hedge: Ask a second time, or ask the fallback, when the first token is unusually late.
        keeps_tools: Whether the endpoint obeys `tool_choice="none"`, so that a step with no tools
            can still list them and hit the prompt cache. The default is True for OpenAI and Azure.
        **params: Sent with every request, such as `temperature`.
    """

    def __init__(
        self,
        name: str,
        base_url: str | None = None,
        api_key: str | None = None,
        *,
        fallback: "Model | str | None" = None,
        token_budget: int | None = None,
        hedge: bool = True,
        keeps_tools: bool | None = None,
        **params: Any,
    ) -> None:
        check_type("Model(name=)", name, str, "text")
        check_type("Model(base_url=)", base_url, str | None, "text")
        check_type("Model(api_key=)", api_key, str | None, "text")
        check_type("Model(hedge=)", hedge, bool, "True or False")
        check_type("Model(keeps_tools=)", keeps_tools, bool | None, "True or False")
        if not isinstance(fallback, Model | str | None):
            raise DefinitionError(
                "fallback= takes one Model, which may have a fallback of its own."
            )
        if token_budget is not None:
            check_count("Model(token_budget=)", token_budget, 1)
        if re.search(r"(?i)[?&](api[-_]?)?key=", base_url or ""):
            raise DefinitionError("URLs get logged, so move the key from base_url to api_key.")
        self.name = name
        self.base_url = base_url
        self.api_key = api_key
        self.fallback = Model(fallback) if isinstance(fallback, str) else fallback
        self.token_budget = token_budget
        self.hedge = hedge
        self._keeps_tools = keeps_tools
        self.params = params

    @property
    def keeps_tools(self) -> bool:
        """Whether a step with no tools may list them with `tool_choice="none"`.

        Some servers ignore that, or then give a call as text to be spoken.
        """
        if self._keeps_tools is None:
            host = _origin(self.url)[1]
            return host == "api.openai.com" or host.endswith(".openai.azure.com")
        return self._keeps_tools

    @property
    def url(self) -> str:
        """The endpoint to use, with defaults applied."""
        return (self.base_url or os.environ.get("OPENAI_BASE_URL") or _OPENAI).strip().rstrip("/")

    @property
    def chat_url(self) -> str:
        """Where requests go. Azure's older endpoints need their query to stay at the end."""
        path, mark, query = self.url.partition("?")
        return f"{path.rstrip('/').removesuffix('/chat/completions')}/chat/completions{mark}{query}"

    @property
    def key(self) -> str:
        """The key to use. Never empty: SDKs insist on one, though local servers need none."""
        key = self.api_key
        if not key and self._may_use_openai_key():
            key = os.environ.get("OPENAI_API_KEY")
        return (key or "").strip() or "none"

    @property
    def has_key(self) -> bool:
        """Whether a real key is set."""
        return self.key != "none"

    @property
    def auth_headers(self) -> dict[str, str]:
        """Azure's older endpoints take a JWT as a bearer, but a key only in their own header."""
        key = self.key
        is_azure_key = "api-version=" in self.url and key.count(".") != 2
        headers = {"api-key": key} if is_azure_key else {"Authorization": f"Bearer {key}"}
        billing = {header: os.environ.get(name, "") for header, name in _BILLING_HEADERS.items()}
        if any(billing.values()) and self._may_use_openai_key():
            headers |= {header: value for header, value in billing.items() if value}
        return headers

    def _may_use_openai_key(self) -> bool:
        return _origin(self.url) in map(_origin, (_OPENAI, Model("").url))

    def with_fallbacks(self) -> list["Model"]:
        """This model, and then those to ask if it fails."""
        if self.fallback is None:
            return [self]
        fallback = copy.copy(self._at_this_endpoint(self.fallback))
        fallback.hedge = fallback.hedge and self.hedge
        return [self, *fallback.with_fallbacks()]

    def for_agent(self, own: "Model") -> "Model":
        """An agent's own model. One that names no endpoint uses this one's, and its fallback."""
        model = self._at_this_endpoint(own)
        if model is not own:
            model.fallback = own.fallback or self.fallback
            model.token_budget = own.token_budget or self.token_budget
            model.hedge = own.hedge and self.hedge
        return model

    def _at_this_endpoint(self, other: "Model") -> "Model":
        if other.base_url:
            return other
        model = copy.copy(other)
        model.base_url, model.api_key = self.base_url, other.api_key or self.api_key
        model._keeps_tools = self._keeps_tools if other._keeps_tools is None else other._keeps_tools
        return model

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.name, self.base_url))

    def __repr__(self) -> str:
        return f"Model({self.name!r})"  # A URL can hold credentials too.


def _origin(url: str) -> tuple[str, str]:
    """OpenAI's regional hosts, such as eu.api.openai.com, count as its own."""
    scheme, host = urlsplit(url)[:2]
    return scheme, "api.openai.com" if host.lower().endswith(".api.openai.com") else host.lower()
