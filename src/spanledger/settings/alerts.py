import re
from decimal import Decimal
from typing import Annotated, Literal

from msgspec import Meta, field

from spanledger.settings.section import Section

WEBHOOK_VARIABLE = "SPANLEDGER_WEBHOOK_URL"


def is_webhook_url(text: str) -> bool:
    return re.fullmatch(r"(?i)https?://(?![^/]*@)[\w\[][!-~]*", text, re.ASCII) is not None


class AlertSettings(Section):
    webhook_url: str | None = None  # a secret: it is never shown, logged or stored
    webhook_format: Literal["json", "slack"] | None = None  # with none, slack for Slack's own host
    check_seconds: Annotated[float, Meta(ge=0.1, le=86400)] = 300
    drift_min_change: Annotated[float, Meta(ge=1, le=10**6)] = 20  # percent

    def __post_init__(self) -> None:
        if self.webhook_url and not is_webhook_url(self.webhook_url):
            raise ValueError("webhook_url must be an http:// or https:// URL, with no spaces and no user name")


class Budget(Section):
    name: Annotated[str, Meta(min_length=1, max_length=200)]
    usd: Decimal
    period: Literal["day", "month"] = "month"
    where: list[str] | str = field(default_factory=list)
    warn_at: Annotated[int, Meta(ge=1, le=100)] = 80  # percent

    def __post_init__(self) -> None:
        if not (self.usd.is_finite() and Decimal("1e-9") <= self.usd < 10**15):
            raise ValueError(f"budget {self.name!r}: usd must be an amount above 0, not {self.usd}")
