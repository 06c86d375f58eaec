"""How the platform posts to the app."""

import hmac
import json
from typing import Any

import httpx

from toolspan import ToolspanError

_ATTEMPTS = 4


async def post(
    http: httpx.AsyncClient, url: str, body: dict[str, Any], signing_key: str | None = None
) -> Any:
    """The reply's JSON. A request that meets a server error is sent again."""
    content, headers = json.dumps(body), {"Content-Type": "application/json"}
    if signing_key:
        signed = f"{httpx.URL(url).copy_with(userinfo=b'')}{content}".encode()
        signature = hmac.new(signing_key.encode(), signed, "sha1").hexdigest()
        headers["X-SignalWire-Signature"] = signature
    for _ in range(_ATTEMPTS):
        response = await http.post(url, content=content, headers=headers)
        if not response.is_server_error:
            break
    if not response.is_success:
        raise ToolspanError(f"The agent answered HTTP {response.status_code}: {response.text}")
    return response.json()
