"""Corrections for published corpus files that are not valid UTF-8."""

import re
from collections.abc import Collection

from sst_jax.data.download import compute_blob_id

_KNOWN_BLOB_IDS = (
    "07b87afa334f9517f68efbb05ee1170e15208f08",  # Yelp, reference2.0
    "405ab395e5c44d4e650636a0aefecdaed0bd13ac",  # captions, sentiment.train.1
)
_ESCAPED_BYTES = re.compile("[\udc80-\udcff]+")


def correct_errata(content: bytes, blob_ids: Collection[str] = _KNOWN_BLOB_IDS) -> bytes:
    """Transcode the stray GBK characters of `content` to UTF-8 if its git blob id is in `blob_ids`.

    Any other `content` is returned unchanged.
    """
    # A git checkout on Windows converts line endings to CRLF.
    if (
        compute_blob_id(content) not in blob_ids
        and compute_blob_id(content.replace(b"\r\n", b"\n")) not in blob_ids
    ):
        return content
    errors = "surrogateescape"
    return _ESCAPED_BYTES.sub(
        lambda match: match[0].encode(errors=errors).decode("gbk", errors),
        content.decode(errors=errors),
    ).encode(errors=errors)
