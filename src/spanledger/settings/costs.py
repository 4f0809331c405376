from typing import Annotated, Literal

from msgspec import Meta

from spanledger.settings.section import Section


class CostSettings(Section):
    currency: Annotated[str, Meta(pattern=r"^[A-Za-z]{3}\Z")] | None = None  # of statements, and files that name none
    split_by: Literal["calls", "cost", "invocations"] = "calls"  # how a service's or an agent's cost is shared
    service_tags: tuple[str, ...] = ("service.name", "service", "application", "app")  # in a FOCUS bill
