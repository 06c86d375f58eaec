"""Checks a request's credentials, signature and token. It overrides private methods of the SDK."""

import json
import logging
from typing import Any
from urllib.parse import quote, unquote

from fastapi import Request, Response

from toolspan.adapter.helpers import new_id
from toolspan_signalwire.sdk import AgentBase, has_signature, is_signed, signing_options
from toolspan_signalwire.settings import SignalWireSettings

log = logging.getLogger("toolspan")

JSON = "application/json"


class GuardedAgent(AgentBase):
    """An `AgentBase` that authenticates requests as the settings say."""

    def __init__(self, name: str, settings: SignalWireSettings, secret: str) -> None:
        self.settings = settings
        auth = settings.basic_auth
        key = settings.signing_key.get_secret_value() if settings.signing_key else None
        super().__init__(
            name,
            route=settings.route,
            host=settings.host,
            port=settings.port,
            basic_auth=(auth[0], auth[1].get_secret_value()) if auth else ("signalwire", new_id()),
            token_expiry_secs=settings.max_call_seconds,
            **signing_options(key),
        )
        self._session_manager.secret_key = secret  # signalwire-agents has no argument for it.
        self.manual_set_proxy_url(str(settings.public_url or ""))

    def manual_set_proxy_url(self, proxy_url: str) -> Any:
        """Set `public_url`. The SDK alone would forget it at the next request."""
        self._public_url = proxy_url.rstrip("/")
        if proxy_url:
            self._proxy_url_base_from_env = True
        return super().manual_set_proxy_url(proxy_url)

    async def _admit(self, request: Request, must_be_signed: bool) -> dict[str, Any] | Response:
        """The request's body, or its refusal."""
        if not self._check_basic_auth(request):
            return error_response(401, "Unauthorized", {"WWW-Authenticate": "Basic"})
        if request.method != "POST":
            return {}
        if not self._check_content_type(request):
            return error_response(415, "Content-Type must be application/json")
        try:
            raw = await self._read_body_with_limit(request)
        except ValueError:
            return error_response(413, "Request body too large")
        key = getattr(self, "signing_key", None)  # signalwire-agents has none.
        is_checked = key and (must_be_signed or has_signature(request.headers))
        if is_checked and not is_signed(str(key), self._url_of(request), request.headers, raw):
            log.warning("A request was refused for its signature. Check signing_key and public_url")
            return error_response(403, "Invalid signature")
        try:
            body = json.loads(raw or b"{}")
        except (ValueError, RecursionError):
            body = None
        return (
            body
            if isinstance(body, dict)
            else error_response(400, "The body must be a JSON object")
        )

    def _webhook_signature_check(self) -> Any:
        """The SDK's routes would refuse an unsigned webhook, and SignalWire signs none."""
        if not (check := super()._webhook_signature_check()):
            return None

        async def check_if_signed(request: Request, response: Response) -> None:
            is_webhook = request.url.path.rstrip("/").endswith(("/swaig", "/post_prompt"))
            if not is_webhook or has_signature(request.headers):
                await check(request, response)

        return check_if_signed

    def _serverless_signature_rejected(self, request: Any) -> bool:
        if self._path_below_route(request.path) and not has_signature(request.headers):
            return False
        return super()._serverless_signature_rejected(request)

    def _call_id_for_token(self, name: str, body: dict[str, Any], token: str) -> str | None:
        """The call that the token was made for. A chat's tokens name its conversation instead."""
        # The public check knows only today's functions, and a call that 0.1.0 began has others.
        for id in (body.get("call_id"), body.get("conversation_id")):
            if id and self._session_manager.validate_tool_token(name, token, id):
                return str(id)
        return None

    def _url_of(self, request: Request) -> str:
        url = request.url
        if not self._public_url:
            return str(url)
        return f"{self._public_url}{url.path}{'?' * bool(url.query)}{url.query}"

    def _check_basic_auth(self, request: Request) -> bool:
        is_open = self.settings.hosting_authenticates and not self.settings.basic_auth
        return is_open or super()._check_basic_auth(request)

    def _get_base_url(self, include_auth: bool = True) -> str:
        """The SDK puts credentials in URLs unquoted, where a `/` or `#` would break them."""
        url = super()._get_base_url(include_auth=False)
        credentials = ":".join(quote(each, safe="") for each in self.get_basic_auth_credentials())
        return url.replace("://", f"://{credentials}@", 1) if include_auth else url


def token_of(request: Request) -> str:
    """The URL's token. `request.query_params` would take longer than checking it does."""
    query: bytes = request.scope["query_string"]
    return unquote(query.partition(b"__token=")[2].partition(b"&")[0].decode("latin-1"))


def error_response(status: int, text: str, headers: dict[str, str] | None = None) -> Response:
    return Response(json.dumps({"error": text}), status, headers, JSON)
