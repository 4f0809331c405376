from typing import Annotated

import typer

from spanledger.api.operation import Nothing
from spanledger.api.operations import reports
from spanledger.cli.options import As, Data, Format, Url, call, command_app
from spanledger.cli.output import print_data, print_table

app = command_app()


@app.command()
def status(
    keys: Annotated[bool, typer.Option("--keys", help="List the attribute keys that were seen and not kept.")] = False,
    format: As = Format.TABLE,
    data: Data = None,
    url: Url = None,
) -> None:
    """Show what was received, refused and dropped."""
    found = call(reports.status, Nothing(), data, url)
    facts: list[tuple[str, object]] = [
        ("folder", found.folder),
        ("format version", found.format_version),
        ("spans accepted, repeats included", found.accepted_spans),
        ("spans waiting to be settled", found.unsettled_spans),
        *((f"spans refused: {reason}", count) for reason, count in found.rejected_spans.items()),
        *((f"spans kept in part: {reason}", count) for reason, count in found.repaired_spans.items()),
        *((f"{signal} accepted and dropped", count) for signal, count in found.dropped.items()),
        ("first entry", found.first_entry.isoformat(timespec="seconds") if found.first_entry else "none"),
        ("last entry", found.last_entry.isoformat(timespec="seconds") if found.last_entry else "none"),
        ("labels", ", ".join(found.labels) or "none"),
        *(("fault", fault) for fault in found.faults),
        *(("key not kept", key) for key in found.other_keys if keys),
    ]
    if not print_data(format, found, ["fact", "value"], facts):
        rows = [[fact, f"{value:,}" if isinstance(value, int) else str(value)] for fact, value in facts]
        print_table(["fact", "value"], rows, left=2)
