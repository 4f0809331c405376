import calendar
import os
import re
from datetime import datetime, timedelta
from typing import Annotated

from msgspec import Meta, Struct, field

from spanledger.settings.section import Section

_UNITS = {"d": (1, 0), "day": (1, 0), "w": (7, 0), "week": (7, 0), "mo": (0, 1), "month": (0, 1)}
_UNITS |= {"y": (0, 12), "yr": (0, 12), "year": (0, 12)}


class Period(Struct, frozen=True):
    days: int
    months: int  # of the calendar: seven years from a date end on that date

    def after(self, start: datetime) -> datetime:
        """A day that the last month lacks becomes the first of the next, so that nothing goes early."""
        years, month = divmod(start.month - 1 + self.months, 12)
        first = start.replace(year=start.year + years, month=month + 1, day=1)
        return first + timedelta(self.days + min(start.day - 1, calendar.monthrange(first.year, first.month)[1]))

    def latest_start(self, now: datetime) -> datetime:
        """Whatever started before this has run its course."""
        start = now - timedelta(self.fewest_days)
        while self.after(start) > now:
            start -= timedelta(1)
        return start

    @property
    def fewest_days(self) -> int:
        return self.days + max(0, self.months * 365 // 12 - 4)


def parse_period(typed: str | int, what: str) -> Period | None:
    """None is for good. A bare number is days."""
    text = str(typed).strip().lower()
    if text in ("forever", "for good"):
        return None
    parts = re.fullmatch(r"([1-9]\d{0,5}) *([a-z]*)", text)
    if parts and (unit := _UNITS.get(parts[2].removesuffix("s") if parts[2] else "d")):
        period = Period(unit[0] * int(parts[1]), unit[1] * int(parts[1]))
        if period.fewest_days <= 366_000:
            return period
    raise ValueError(f'{what}: cannot read {typed!r} as a period. Write "30 days", "6 months", "7 years" or "forever"')


class AuditSettings(Section):
    origin: Annotated[str, Meta(pattern=r"^[^\s+\x00-\x1f]+\Z")] | None = None  # the log's name, from its next key on
    key_file: str = "audit.key"  # from the data folder
    publish_to: list[str] | str = field(default_factory=list)  # folders and URLs that are handed each new checkpoint
    publish_every_minutes: Annotated[float, Meta(gt=0, le=10**6)] = 60

    def __post_init__(self) -> None:
        for place in self.key_file, *self.destinations:
            if "\0" in place or os.path.expanduser(place).startswith("~"):  # noqa: PTH111 (pathlib's would raise)
                raise ValueError("a path in key_file or publish_to holds a NUL, or starts with ~ and no user's name")

    @property
    def destinations(self) -> list[str]:
        return [self.publish_to] if isinstance(self.publish_to, str) else self.publish_to


class RetentionSettings(Section):
    spans: str | int = "30 days"  # from receipt
    classes: dict[str, str | int] = field(default_factory=dict)  # of decision records, from `occurredAt`

    def __post_init__(self) -> None:
        self.span_period()
        self.class_periods()
        if len({name.strip().lower() for name in self.classes}) < len(self.classes):
            raise ValueError("two classes differ only in letter case or spaces, which do not count")

    def span_period(self) -> Period | None:
        return parse_period(self.spans, "spans")

    def class_periods(self) -> dict[str, Period]:
        """Without the classes that are kept for good."""
        periods = {name: parse_period(typed, f"classes.{name}") for name, typed in self.classes.items()}
        return {name: period for name, period in periods.items() if period}
