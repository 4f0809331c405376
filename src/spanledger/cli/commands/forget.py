from typing import Annotated

import typer

from spanledger.api.operations import retention
from spanledger.cli.options import Data, Url, call, command_app
from spanledger.cli.output import counted, printable, say

app = command_app()

_MOST_NAMED = 20


@app.command()
def forget(
    where: Annotated[
        list[str], typer.Option(metavar="KEY=VALUE", help="A user, conversation, task or label. Repeat for more.")
    ],
    data: Data = None,
    url: Url = None,
) -> None:
    """Remove a person's identifiers from spans and entries, for good. The totals stay."""
    result = call(retention.forget, retention.ForgetQuery(where), data, url)
    removed = result.removed
    if removed.spans or removed.entries:
        counts = f"Spans: {removed.spans:,}. Entries: {removed.entries:,}."
        say(f"Removed {counted(removed.identifiers, 'identifier')}. {counts}")
    else:
        say("No span or entry has that identifier. Letter case matters: `report --by user` lists them.", "yellow")
    if removed.still_in:
        names = ", ".join(table.replace("_", " ") for table in removed.still_in)
        say(f"It is still in these, which are not rewritten: {names}.", "yellow")
    if records := result.records:
        say(f"It is still in {counted(len(records), 'decision record')}, which only `audit erase` removes:", "yellow")
        for record_id in records[:_MOST_NAMED]:
            say(f"  {printable(record_id)}")
        if len(records) > _MOST_NAMED:
            say("  ... Repeat this command after erasing these, or take the whole list from POST /api/forget.")
