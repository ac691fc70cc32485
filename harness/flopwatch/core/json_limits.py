"""Measures JSON without parsing it, so that what is too large or too deep is refused at once."""

import re


def _outside_strings(text: bytes) -> bytes:
    return re.sub(rb'"[^"]*"', b"", text.replace(b"\\\\", b"").replace(b'\\"', b""))


def values_exceed(text: bytes, most: int) -> bool:
    if text.count(b",") + text.count(b"[") + text.count(b"{") <= most:
        return False
    if text.count(b'"') - text.count(b'\\"') > 4 * most:
        return True
    bare = _outside_strings(text)
    return bare.count(b",") + bare.count(b"[") + bare.count(b"{") > most


def depth_exceeds(text: bytes, most: int) -> bool:
    depth = 0
    for bracket in re.sub(rb"[^][{}]+", b"", _outside_strings(text)):
        depth += 1 if bracket in b"[{" else -1
        if depth > most:
            return True
    return False
