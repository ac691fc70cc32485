"""The encoding of the text files that users save."""

import chardet

SAMPLE_BYTES = 1 << 20
_SAVED_AS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def encoding_of(sample: bytes) -> str:
    """From the start of a file, which may end within a character."""
    found = chardet.detect(sample, max_bytes=SAMPLE_BYTES, include_encodings=_SAVED_AS, compat_names=False)
    return found["encoding"] or "utf-8"
