"""Cursor paging: a cursor holds the sort key of a page's last item, so new rows never shift a page."""

import base64
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar

from pydantic_core import to_json
from sqlalchemy import ColumnElement, Connection, Row, Select, literal, tuple_

from flopwatch.core.errors import InputError
from flopwatch.schemas import Page

T = TypeVar("T")
AnySelect = Select[*tuple[Any, ...]]
AnyRow = Row[*tuple[Any, ...]]


@dataclass(frozen=True)
class Paging:
    cursor: str | None = None
    limit: int = 100

    def key(self, *kinds: type) -> list[Any] | None:
        """The cursor's values, which must be of these types: str, int or datetime."""
        if not self.cursor:
            return None
        try:
            values = json.loads(base64.urlsafe_b64decode(self.cursor + "=="))
            return [_checked(value, kind) for value, kind in zip(values, kinds, strict=True)]
        except (ValueError, TypeError, RecursionError):
            raise bad_cursor() from None


def bad_cursor() -> InputError:
    return InputError("the cursor is not one of this list's: start again without it", code="bad_cursor")


def _checked(value: Any, kind: type) -> object:
    if kind is datetime:
        moment = datetime.fromisoformat(value)
        if moment.utcoffset() is None or moment.utcoffset():
            raise ValueError(value)
        return moment
    if type(value) is not kind or (isinstance(value, int) and not 0 <= value < 2**62):
        raise ValueError(value)
    return value


def cursor(*key: object) -> str:
    return base64.urlsafe_b64encode(to_json(key)).decode().rstrip("=")


def fetch(
    connection: Connection,
    query: AnySelect,
    order: Sequence[ColumnElement[Any]],
    paging: Paging,
    *,
    descending: bool = False,
) -> tuple[Sequence[AnyRow], str | None]:
    """A page of rows and the next cursor. `order` is unique and never null; its values end each row."""
    kinds = [getattr(column.type, "impl_instance", column.type).python_type for column in order]
    if key := paging.key(*kinds):
        last = tuple_(*(literal(value, column.type) for value, column in zip(key, order, strict=True)))
        query = query.where(tuple_(*order) < last if descending else tuple_(*order) > last)
    query = query.add_columns(*(column.label(f"key_{index}") for index, column in enumerate(order)))
    query = query.order_by(*(column.desc() if descending else column for column in order))
    rows = connection.execute(query.limit(paging.limit + 1)).all()
    more = len(rows) > paging.limit
    return rows[: paging.limit], cursor(*rows[paging.limit - 1][-len(order) :]) if more else None


def cut(items: Sequence[T], paging: Paging) -> Page[T]:
    """A page of a short list that has to be made whole."""
    start = (paging.key(int) or [0])[0]
    end = start + paging.limit
    return Page(items=list(items[start:end]), next=cursor(end) if end < len(items) else None)


def every(ask: Callable[[Paging], Page[T]], page_size: int = 500) -> Iterator[T]:
    """The items of all pages."""
    paging = Paging(limit=page_size)
    while True:
        page = ask(paging)
        yield from page.items
        if page.next is None:
            return
        paging = Paging(page.next, paging.limit)
