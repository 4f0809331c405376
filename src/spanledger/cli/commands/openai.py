import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Annotated

import typer
from msgspec import json
from rich.progress import MofNCompleteColumn, Progress

from spanledger.api.client import Client
from spanledger.api.operation import encode_json
from spanledger.api.operations import hosted
from spanledger.cli.main import EXIT_BAD_INPUT, EXIT_FINDING, EXIT_UNAVAILABLE
from spanledger.cli.options import As, Data, Format, Url, command_app, connect
from spanledger.cli.output import complain, counted, errors, print_csv, print_json, print_table, printable, say
from spanledger.cli.session_tree import print_content, print_session, total_cost
from spanledger.cli.session_watch import Watcher
from spanledger.cli.signals import stop_signal
from spanledger.model.errors import BadInputError, NotFoundError, SpanledgerError, UnavailableError
from spanledger.model.files import data_folder
from spanledger.reports.sessions import SessionReport, SessionsQuery, Who, describe_difference
from spanledger.settings import load_settings
from spanledger.settings.hosted import OpenAISettings
from spanledger.sources.openai.client import KEY_VARIABLE, AgentsApi, StoppedError, session_id
from spanledger.sources.openai.fetching import Contents, Fetcher
from spanledger.sources.openai.syncing import Synced, sync_sessions

app = command_app(help="Agents that OpenAI hosts: fetch their cost, follow them, and see who did what.")

_MOST_LINES = 20
_EXIT_INTERRUPTED = 130

SessionId = Annotated[str, typer.Argument(metavar="SESSION", help="A session's id.")]
Content = Annotated[bool, typer.Option("--content", help="Also show commands, arguments and output. Never stored.")]
Stored = Annotated[bool, typer.Option("--stored", help="Ask OpenAI nothing, even if a key is set.")]


@app.command()
def sync(
    sessions: Annotated[list[str] | None, typer.Argument(metavar="[SESSION]...", help="Default: all.")] = None,
    traces: Annotated[
        bool | None, typer.Option("--traces/--no-traces", help="Fetch exported traces. Default: where enabled.")
    ] = None,
    full: Annotated[bool, typer.Option("--full", help="Also ask for the sessions that look unchanged.")] = False,
    concurrency: Annotated[int | None, typer.Option(min=1, max=64, help="Requests at once. Default: 16.")] = None,
    requests_per_minute: Annotated[int | None, typer.Option(min=1, help="Default: until OpenAI objects.")] = None,
    format: As = Format.TABLE,
    data: Data = None,
    url: Url = None,
) -> None:
    """Bring the sessions' cost into the ledger. It fetches only what is new or unsettled."""
    ids = [session_id(part) for typed in sessions or () for part in typed.replace(",", " ").split() or [typed]]
    settings = OpenAISettings() if url else load_settings(data_folder(data)).openai
    traces = settings.traces if traces is None else traces
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with (
        stop_signal() as stopping,
        closing(AgentsApi(requests_per_minute or settings.requests_per_minute, stopping)) as api,
        connect(data, url) as client,
        Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal) as bar,
    ):
        task = bar.add_task("Fetching sessions", total=None)
        try:
            synced = sync_sessions(
                api,
                hosted.LedgerThrough(client.call),
                ids,
                concurrency=concurrency or settings.concurrency,
                traces=traces,
                full=full,
                show_progress=lambda done, due: bar.update(task, completed=done, total=due),
            )
        except StoppedError:
            _warn("Stopped. The next sync goes on from here.")
            raise typer.Exit(_EXIT_INTERRUPTED) from None
    _print_synced(synced, format)
    for fault in _first(synced.trace_faults):
        complain(fault) if traces else _warn(fault)
    for fault in _first(synced.faults):
        complain(fault)
    if synced.faults or (traces and synced.trace_faults):
        raise typer.Exit(EXIT_UNAVAILABLE if synced.worth_retrying else EXIT_BAD_INPUT)


@app.command()
def watch(
    session: SessionId, content: Content = False, format: As = Format.TABLE, data: Data = None, url: Url = None
) -> None:
    """Follow a session live, with its running cost, until Ctrl-C. Exits with 1 if the session fails."""
    if format is Format.CSV:
        raise BadInputError("watch prints text, or with --format json one object a line")
    id, failed = session_id(session), False
    with stop_signal() as stopping, connect(data, url) as client, suppress(StoppedError):
        api = AgentsApi(stopping=stopping)
        failed = Watcher(api, client, id, content=content, as_json=format is Format.JSON).run()
    if failed:
        raise typer.Exit(EXIT_FINDING)


@app.command()
def show(
    session: SessionId,
    content: Content = False,
    stored: Stored = False,
    format: As = Format.TABLE,
    data: Data = None,
    url: Url = None,
) -> None:
    """Print a session's turns, subagents and tools, with tokens and cost. With a key, it syncs the session first."""
    id = session_id(session)
    with connect(data, url) as client, _synced_first(client, id, stored=stored, content=content) as fetcher:
        report = client.call(hosted.show_session, hosted.SessionQuery(id))
        contents = fetcher.contents(id, {turn.subagent for turn in report.turns if turn.tools}) if fetcher else {}
    if format is Format.JSON:
        print_json(_with_content(report, contents) if content else report)
    elif format is Format.CSV:
        _print_turns_as_csv(report)
    else:
        print_session(report, contents)


@app.command()
def who(
    session: SessionId,
    item_or_turn: Annotated[str, typer.Argument(metavar="ITEM_OR_TURN", help="The id of an item or a turn.")],
    content: Content = False,
    stored: Stored = False,
    format: As = Format.TABLE,
    data: Data = None,
    url: Url = None,
) -> None:
    """Say which agent ran a command: the subagent of its turn, or the main agent."""
    id = session_id(session)
    with connect(data, url) as client, _synced_first(client, id, stored=stored, content=content) as fetcher:
        answer = client.call(hosted.who, hosted.WhoQuery(id, item_or_turn))
        item = answer.item
        said = {item.id: fetcher.contents(id, {answer.subagent}).get(item.id, {})} if fetcher and item else {}
    if format is Format.JSON:
        print_json(_with_content(answer, said) if content else answer)
    elif format is Format.CSV:
        row = [answer.agent, answer.subagent, answer.turn, answer.root_turn, item and item.id, item and item.exit_code]
        print_csv(["agent", "subagent", "turn", "root_turn", "item", "exit_code"], [row])
    else:
        _print_who(answer, said)


@app.command("list")
def list_(
    find: Annotated[str, typer.Argument(help="A part of the id.")] = "",
    limit: Annotated[int, typer.Option(min=1, max=1000, help="How many.")] = 50,
    format: As = Format.TABLE,
    data: Data = None,
    url: Url = None,
) -> None:
    """List the sessions in the ledger, the last active first."""
    with connect(data, url) as client:
        found = client.call(hosted.list_sessions, SessionsQuery(find, limit))
    if format is Format.JSON:
        print_json(found)
    elif format is Format.CSV:
        header = ["session", "agent", "status", "last_active", "turns", "unknown_turns", "cost_usd", "cost_status"]
        figures = (
            (s, [s.turns, s.unknown_turns, None if s.total.cost_status == "unknown" else s.total.cost_usd])
            for s in found.sessions
        )
        print_csv(header, ([s.id, s.agent, s.status, s.last_active, *row, s.total.cost_status] for s, row in figures))
    else:
        rows = [
            [s.id, s.agent, s.status, f"{s.last_active:%Y-%m-%d %H:%M}", f"{s.turns:,}", total_cost(s.total)]
            for s in found.sessions
        ]
        print_table(["Session", "Agent", "Status", "Last active (UTC)", "Turns", "Cost"], rows, left=4)
        if found.matching > len(rows):
            say(f"and {found.matching - len(rows):,} more")


@contextmanager
def _synced_first(client: Client, id: str, *, stored: bool, content: bool) -> Iterator[Fetcher | None]:
    """Gives the way to the content, if that is wanted. Else what is stored will do where OpenAI cannot be asked."""
    if stored and content:
        raise BadInputError("content is never stored, so give --content or --stored, not both")
    if stored:
        yield None
        return
    with ExitStack() as stack:
        try:
            api = stack.enter_context(closing(AgentsApi()))
            synced = sync_sessions(api, hosted.LedgerThrough(client.call), [id])
            if synced.faults:
                raise (UnavailableError if synced.worth_retrying else NotFoundError)(synced.faults[0])
        except SpanledgerError as error:
            found = client.call(hosted.list_sessions, SessionsQuery(id, 1000))
            if content or all(session.id != id for session in found.sessions):
                raise
            if os.environ.get(KEY_VARIABLE):
                _warn(f"{error}. This is what was stored.")
        yield Fetcher(api, traces=False) if content else None


def _with_content(report: object, contents: Contents) -> dict[str, object]:
    return {**json.decode(encode_json(report)), "content": contents}


def _print_synced(synced: Synced, format: Format) -> None:
    recorded = synced.recorded
    counts = {
        "sessions": synced.listed,
        "fetched": synced.fetched,
        "changed": recorded.sessions,
        "new_turns": recorded.new_turns,
        "revised_turns": recorded.revised_turns,
        "unknown_turns": recorded.unknown_turns,
    }
    if format is Format.JSON:
        print_json(counts | {"differences": recorded.differences, "faults": synced.faults + synced.trace_faults})
    elif format is Format.CSV:
        print_csv(list(counts), [list(counts.values())])
    else:
        changes = f"{counted(recorded.new_turns, 'new turn')}, {recorded.revised_turns:,} revised"
        say(f"Fetched {synced.fetched:,} of {counted(synced.listed, 'session')}: {changes}.")
        if recorded.unknown_turns:
            say(f"The usage of {counted(recorded.unknown_turns, 'turn')} is still unknown. Each sync asks again.")
        for line in _first([f"{id}: {describe_difference(by)}" for id, by in sorted(recorded.differences.items())]):
            say(line, "yellow")


def _print_turns_as_csv(report: SessionReport) -> None:
    names = ["id", "root_turn", "agent", "subagent", "status", "started", "model", "model_source", "cost_usd"]
    counts = ["input_tokens", "cache_read_tokens", "output_tokens", "reasoning_tokens"]
    rows = (
        [
            *(getattr(turn, name) for name in names),
            bool(turn.lower_bound_reasons),
            *(getattr(turn.usage, name, None) for name in counts),
            len(turn.tools),
        ]
        for turn in report.turns
    )
    print_csv([*names, "lower_bound", *counts, "tool_calls"], rows)


def _print_who(answer: Who, contents: Contents) -> None:
    if answer.subagent is None:
        say(f"The main agent, {answer.agent}, in turn {answer.turn}.", "bold")
    else:
        say(f"The subagent {answer.agent} ({answer.subagent}), in turn {answer.turn}.", "bold")
        creators = ", which was created by ".join(answer.created_by)
        say(f"It was created by {creators or 'an unknown agent'}, and ran within root turn {answer.root_turn}.")
    if (item := answer.item) is not None:
        ending = [item.status, None if item.exit_code is None else f"exit {item.exit_code}"]
        say(f"{item.id}: {', '.join(filter(None, [item.tool or item.type, *ending]))}")
        print_content(contents.get(item.id, {}))
    if answer.note:
        say(answer.note)


def _first(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_LINES
    return [*lines[:_MOST_LINES], f"and {more:,} more"] if more > 0 else lines


def _warn(text: str) -> None:
    errors.print(printable(text), style="yellow")
