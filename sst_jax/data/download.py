"""Fetch a file, and check it against its git blob id."""

import hashlib
import http.client
import ssl
import urllib.request

import truststore

from sst_jax.errors import UserError

TIMEOUT_SECONDS = 60  # per socket operation, not for the whole download


def compute_blob_id(content: bytes) -> str:
    """Return the git blob id of `content`, as `git hash-object` prints it."""
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def fetch_verified(url: str, expected_id: str) -> bytes:
    """Return the content at `url`. Raise `UserError` unless its blob id is `expected_id`."""
    # The python.org installer for macOS leaves OpenSSL without root certificates.
    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS, context=context) as response:
            content: bytes = response.read()
    except (OSError, http.client.HTTPException) as error:
        raise UserError(f"cannot download {url}: {error}") from error
    if (actual_id := compute_blob_id(content)) != expected_id:
        raise UserError(f"{url} is corrupt: its checksum is {actual_id}, not {expected_id}")
    return content
