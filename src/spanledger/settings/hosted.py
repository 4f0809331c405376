from typing import Annotated

from msgspec import Meta

from spanledger.settings.section import Section


class OpenAISettings(Section):
    """For the server's timer. The command has options of the same names."""

    sync_minutes: Annotated[float, Meta(ge=0, le=525_600)] = 0  # 0 is never
    concurrency: Annotated[int, Meta(ge=1, le=64)] = 16
    requests_per_minute: Annotated[int, Meta(ge=1)] | None = None
    traces: bool | None = None  # None: where export is enabled
