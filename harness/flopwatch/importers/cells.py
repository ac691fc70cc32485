"""Numbers and dates as people write them. What one cell leaves open, the rest of its file may settle."""

import re
import unicodedata
import warnings
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal

from flopwatch.core.errors import InputError
from flopwatch.core.records import Shape
from flopwatch.importers.entries import BadValue, positive

Decimal = Literal["point", "comma"]
DateOrder = Literal["dmy", "mdy"]

_SPACES = re.compile(r"[\s'\u2019_]")
_EITHER_MARK = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*")
_DAY_AND_MONTH = re.compile(r"(\d{1,2})([./-]) ?(\d{1,2})\2 ?(\d{4}|\d{2})(?!\d)")
_ZONES = {"UTC": 0, "GMT": 0, "Z": 0, "CET": 1, "CEST": 2, "EST": -5, "EDT": -4, "PST": -8, "PDT": -7}
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)


def _bare(text: str) -> str:
    return _SPACES.sub("", unicodedata.normalize("NFKC", text)).removeprefix("+")


def _mark_shown(text: str) -> Decimal | None:
    marks = [character for character in text if character in ".,"]
    if not marks or _EITHER_MARK.fullmatch(text):
        return None
    is_decimal = marks.count(marks[-1]) == 1
    return "comma" if (marks[-1] == ",") == is_decimal else "point"


def _order_shown(text: str) -> DateOrder | None:
    match = _DAY_AND_MONTH.match(text)
    if match and int(match[1]) > 12 >= int(match[3]):
        return "dmy"
    return "mdy" if match and int(match[3]) > 12 >= int(match[1]) else None


def _order_is_open(text: str) -> bool:
    match = _DAY_AND_MONTH.match(text)
    return match is not None and int(match[1]) != int(match[3]) and max(int(match[1]), int(match[3])) <= 12


class Survey:
    """A first pass over a file: what its clear cells show, and the first cells that are open."""

    def __init__(self) -> None:
        self.marks: set[Decimal] = set()
        self.orders: set[DateOrder] = set()
        self.open_number: tuple[int, str] | None = None
        self.open_date: tuple[int, str] | None = None

    def see_number(self, line: int, text: str, delimiter: str) -> None:
        bare = _bare(text)
        if not _EITHER_MARK.fullmatch(bare):
            if re.fullmatch(r"[\d.,]+([eE][-+]?\d+)?", bare) and (mark := _mark_shown(bare)):
                self.marks.add(mark)
        # Where commas part the cells, nobody writes 1.234 for 1234, unless other cells show that they do.
        elif not self.open_number or (delimiter == "," and "," in bare and "," not in self.open_number[1]):
            self.open_number = (line, text)

    def see_date(self, line: int, text: str) -> None:
        if order := _order_shown(text):
            self.orders.add(order)
        elif not self.open_date and _order_is_open(text):
            self.open_date = (line, text)

    def settle(self, decimal: Decimal | None, order: DateOrder | None, delimiter: str) -> "Habits":
        """Raises `InputError` if a cell is left open by the options and the rest of the file."""
        marks, orders = {decimal} if decimal else self.marks, {order} if order else self.orders
        if self.open_number and len(marks) != 1:
            line, text = self.open_number
            if marks or delimiter != "," or "," in text:
                raise InputError(
                    f"'{text}' on line {line} may have decimals or thousands: give --decimal point or comma"
                )
        if self.open_date and len(orders) != 1:
            line, text = self.open_date
            if orders or "." not in text[:3]:
                raise InputError(
                    f"'{text}' on line {line} may have the day or the month first: "
                    "give --date-order dmy or mdy"
                )
        return Habits(min(marks, default="point"), min(orders, default="dmy"))


@dataclass(frozen=True)
class Habits:
    """How to read the cells that could be read two ways."""

    decimal: Decimal = "point"
    order: DateOrder = "dmy"

    def number(self, text: str, name: str) -> float:
        bare = _bare(text)
        mark = _mark_shown(bare) or self.decimal
        decimal, grouping = ",." if mark == "comma" else ".,"
        whole, point, fraction = bare.partition(decimal)
        if grouping in whole and not _GROUPED.fullmatch(whole):
            return positive(text, name)
        try:
            return positive(whole.replace(grouping, "") + (point and ".") + fraction, name)
        except BadValue:
            return positive(text, name)

    def moment(self, text: str, name: str) -> datetime:
        """A time with no zone is taken as UTC."""
        try:
            found = self._moment(text)
            found = found.astimezone(UTC) if found.tzinfo else found.replace(tzinfo=UTC)
        except (ValueError, ArithmeticError, OSError, Warning):
            found = None
        if found is None or not 1970 <= found.year < 2200:
            raise BadValue(f"{name} '{text[:40]}' is not a date: write it as 2025-07-31 or 2025-07-31T20:15Z")
        return found

    def _moment(self, text: str) -> datetime:
        if re.fullmatch(r"\d{5}([.,]\d+)?", text):
            return _SPREADSHEET_EPOCH + timedelta(seconds=round(float(text.replace(",", ".")) * 86400))
        if re.fullmatch(r"\d{9,10}(\.\d+)?|\d{13}", text):
            return datetime.fromtimestamp(float(text) / (1000 if float(text) > 1e11 else 1), UTC)
        try:
            return datetime.fromisoformat(text)
        except ValueError:
            pass
        order = _order_shown(text) or (self.order if _order_is_open(text) else None)
        return _parse(text, day_first=order == "dmy")


def _parse(text: str, *, day_first: bool) -> datetime:
    from dateutil import parser

    # dateutil reads "GMT+2" as POSIX does, with the sign turned round.
    text = re.sub(r"(GMT|UTC)(?=[-+]\d)", " ", text[:100])
    zones = {zone: hours * 3600 for zone, hours in _ZONES.items()}
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # An unknown zone is only a warning.
        # It fills what is missing from `default`, so two defaults show whether the date is whole.
        first, second = (
            parser.parse(text, default=default, dayfirst=day_first, tzinfos=zones)
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 2))
        )
    if first != second:
        raise ValueError(text)
    whole: datetime = first
    return whole


def size(text: str, name: str) -> int:
    """A dimension is whole, so `1,024` and `1.024` can only be 1024."""
    bare = _bare(text)
    if not _GROUPED.fullmatch(bare):
        bare = re.sub(r"[.,]0+$", "", bare)
    if _GROUPED.fullmatch(bare):
        bare = re.sub("[.,]", "", bare)
    if not re.fullmatch(r"[0-9]{1,15}", bare) or not int(bare):
        raise BadValue(f"{name} is '{text[:40]}', and should be a whole number above 0")
    return int(bare)


def option(text: str) -> int | bool | str:
    """A shape's value: a whole number, true or false, or else text."""
    if re.fullmatch(r"-?[0-9]{1,15}", text):
        return int(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def shape(text: str) -> Shape:
    """`MxNxK` or `(M, N, K)`, one size for a square, or `name=value,...`."""
    text = text.strip("()[] ")
    if "=" in text:
        pairs = (part.partition("=") for part in re.split(r"[,;]|(?<![= ]) +(?=\w+=)", text))
        return {name.strip().lower(): option(value.strip()) for name, _, value in pairs if name.strip()}
    # No square is a million wide, so 128,256,512 is three sizes, where 1,024 is one.
    three = re.fullmatch(r"([1-9]\d*)[,;_ ]+([1-9]\d*)[,;_ ]+([1-9]\d*)", text)
    parts = three.groups() if three else re.split("[xX\u00d7*]", text)
    sizes = [size(part, "a size in the shape") for part in parts]
    if len(sizes) not in (1, 3):
        raise BadValue(f"the shape '{text[:40]}' should be MxNxK, one size, or name=value,...")
    return dict(zip("mnk", sizes * (3 // len(sizes)), strict=True))


def shape_or_label(text: str, op: str) -> Shape:
    """A shape, or else a label such as `t256-e64`, kept whole as `case`. A GEMM's bare sizes are no label."""
    try:
        return shape(text)
    except BadValue:
        has_words = re.search(r"[^\W\d_xXeE]", text) and not text.startswith("#")
        if has_words or (op != "gemm" and re.search(r"\d[xX*\u00d7, ]+\d", text)):
            return {"case": text}
        raise


def is_sha(text: str) -> bool:
    return re.fullmatch(r"[0-9a-fA-F]{4,64}", text) is not None


def date_option(text: str, order: DateOrder | None) -> datetime:
    if _order_is_open(text) and not order:
        raise BadValue(f"--date {text} may have the day or the month first: write it as 2025-07-31")
    return Habits(order=order or "dmy").moment(text, "--date")
