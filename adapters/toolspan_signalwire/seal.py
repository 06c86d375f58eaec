"""The state as it is kept in `global_data`: encrypted, and bound to its call."""

import hashlib
import os
from binascii import a2b_base64, b2a_base64
from typing import Any, NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from isal import isal_zlib  # It has zlib's format, at three times the speed.
from pydantic_core import from_json, to_json

from toolspan import StateError

V1_PREFIX, _PREFIX = "v1.", "v2."  # 0.1.0 sealed with v1, and had fewer fields.
_NONCE_BYTES = 12
_COMPRESS_FROM_BYTES = 4096  # Smaller state is not worth the time.


class StoredCall(NamedTuple):
    """Core's state, and what must be known before that is opened."""

    state: str
    """Empty if it is kept in the store, or if the conversation has not started."""
    revision: int
    """It is 0 until the conversation has started."""
    agent: str
    offer: int
    """The digest of the functions that the same reply made active."""
    claims: list[Any]
    """The caller's user id, number and metadata."""
    prompt: int = 0
    """The digest of the prompt that the same reply gave."""
    since: float = 0.0
    """A call can end its conversation and come back to the app. This one began after this time."""
    unsaved: int = 0
    """How many of its latest revisions the store did not take."""
    sealed_at: float = 0.0
    """A request that carries it was made after this time."""

    @property
    def rank(self) -> tuple[float, int, int]:
        """Higher is newer. Revisions that were stored outrank those that were not."""
        return self.since, self.revision - self.unsaved, self.revision


class Sealer:
    """AES-GCM, with the call's id as associated data."""

    def __init__(self, secret: str) -> None:
        self._cipher = AESGCM(hashlib.sha256(f"toolspan state:{secret}".encode()).digest())

    def seal(self, call_id: str, stored: StoredCall) -> str:
        return self.encrypt(call_id, b"\n".join([to_json(stored[1:]), stored.state.encode()]))

    def open(self, call_id: str, text: object) -> StoredCall:
        """What was sealed. Raises `StateError`."""
        head, _, state = self.decrypt(call_id, text).partition(b"\n")
        return StoredCall(state.decode(), *from_json(head))

    def encrypt(self, owner: str, plain: bytes) -> str:
        """Text that opens only for the same owner. `plain` begins with a JSON array."""
        if len(plain) >= _COMPRESS_FROM_BYTES:
            plain = isal_zlib.compress(plain, 1)
        nonce = os.urandom(_NONCE_BYTES)
        return _PREFIX + _as_text(nonce + self._cipher.encrypt(nonce, plain, owner.encode()))

    def decrypt(self, owner: str, text: object) -> bytes:
        """The reverse of `encrypt`. Raises `StateError`."""
        try:
            sealed = a2b_base64(encoded := str(text)[len(_PREFIX) :])
            # Base64 lets several spellings stand for the same bytes.
            if not str(text).startswith((_PREFIX, V1_PREFIX)) or _as_text(sealed) != encoded:
                raise InvalidTag
            nonce, rest = sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:]
            plain = self._cipher.decrypt(nonce, rest, owner.encode())
        except (ValueError, InvalidTag):
            raise StateError(
                "The state cannot be opened: it was altered, belongs to another call, or was "
                "sealed with another secret. Give every replica the same `secret`."
            ) from None
        return plain if plain.startswith(b"[") else isal_zlib.decompress(plain)


def _as_text(sealed: bytes) -> str:
    return b2a_base64(sealed, newline=False).decode()
