"""Token scopes, and the documents that describe a token."""

from collections.abc import Collection
from datetime import datetime
from typing import Literal, get_args

from pydantic import Field

from flopwatch.schemas import Document

Scope = Literal["read", "upload", "triage", "admin"]


SCOPES: tuple[Scope, ...] = get_args(Scope)


class Caller(Document):
    """Whose token a request carried."""

    name: str
    scopes: list[Scope] = Field(description="with those that they imply")


class TokenView(Document):
    id: str
    name: str
    scopes: list[Scope]
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None


def implied(scopes: Collection[Scope]) -> list[Scope]:
    """`admin` is every scope, and whoever triages must see what."""
    granted = set(SCOPES if "admin" in scopes else scopes) | ({"read"} if "triage" in scopes else set())
    return [scope for scope in SCOPES if scope in granted]
