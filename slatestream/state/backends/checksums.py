"""JSON objects that end with a checksum of their own bytes."""

import re

import msgspec
from xxhash import xxh3_64_hexdigest

_SUFFIX = re.compile(rb',"checksum":"([0-9a-f]{16})"\}')
_SUFFIX_LENGTH = len(b',"checksum":""}') + 16


class NewerRecordError(ValueError):
    """A record whose checksum matches, but whose fields this release does not know."""


def encode_record(record: msgspec.Struct) -> bytes:
    """Return `record` as a JSON object, with `checksum` as its last key."""
    text = msgspec.json.encode(record)
    return b'%s,"checksum":"%s"}' % (text[:-1], xxh3_64_hexdigest(text).encode())


def has_checksum(text: bytes) -> bool:
    """Whether `text` ends as a result of `encode_record` does."""
    return _SUFFIX.fullmatch(text[-_SUFFIX_LENGTH:]) is not None


def decode_record[T](text: bytes, record_type: type[T]) -> T:
    """Decode the result of `encode_record`, or a version 1 record, which has no checksum.

    `record_type` must forbid unknown fields, so that a record with a damaged `checksum` key is
    not read as version 1. Raises `ValueError`.
    """
    suffix = _SUFFIX.fullmatch(text[-_SUFFIX_LENGTH:])
    if suffix is None:
        return msgspec.json.decode(text, type=record_type)
    body = text[:-_SUFFIX_LENGTH] + b"}"
    if xxh3_64_hexdigest(body).encode() != suffix[1]:
        raise ValueError("checksum mismatch")
    try:
        return msgspec.json.decode(body, type=record_type)
    except msgspec.ValidationError as error:
        raise NewerRecordError(f"a newer slatestream wrote it ({error})") from None
