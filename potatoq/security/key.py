from __future__ import annotations

from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.hashes import HashAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from kombu.utils.encoding import ensure_bytes

from potatoq.security.utils import padding_for, reraise_errors


class PrivateKey:
    """An RSA key, from its PEM text."""

    def __init__(self, key: str | bytes, password: str | bytes | None = None) -> None:
        with reraise_errors("Invalid private key: {0}"):
            loaded = load_pem_private_key(ensure_bytes(key), ensure_bytes(password) if password else None)
            if not isinstance(loaded, RSAPrivateKey):
                raise ValueError("it is not an RSA key")
        self._key = loaded

    def sign(self, data: str | bytes, digest: HashAlgorithm) -> bytes:
        with reraise_errors("Unable to sign data: {0!r}"):
            return self._key.sign(ensure_bytes(data), padding_for(digest), digest)
