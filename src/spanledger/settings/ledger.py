from typing import Annotated

from msgspec import Meta

from spanledger.settings.section import Section


class StoreSettings(Section):
    memory_mb: Annotated[int, Meta(ge=128, le=10**8)] = 400  # for DuckDB, which spills to disk beyond it
