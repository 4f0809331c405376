"""Checking the whole log, from its file alone, in one pass and flat memory."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from spanledger.audit.checking import NO_TOMBSTONE, NOT_ERASED, UNREADABLE, check_row
from spanledger.audit.entries import Envelope, leaf_data, read_envelope
from spanledger.audit.file import DamagedLogError, LogFile, Row, reading_file
from spanledger.audit.merkle import EMPTY_ROOT, HASH_BYTES, Frontier, leaf_hash
from spanledger.audit.verdict import Outside, Verdict, check_signatures, conclude, fail_rewritten
from spanledger.model.errors import NotFoundError


def verify_log(path: Path, outside: Outside) -> Verdict:
    verdict = Verdict()
    if not path.exists():
        if outside.key is None and not outside.checkpoints:
            raise NotFoundError(f"there is no audit log at {path}")
        verdict.fail(f"the log is gone: there is no {path}")
        return verdict
    try:
        with ThreadPoolExecutor(1) as beside, reading_file(path) as file:
            structural = beside.submit(_structural_faults, path)
            _verify_file(file, outside, verdict)
            for fault in structural.result():
                verdict.fail(f"the file is damaged: {fault}")
    except DamagedLogError as error:
        verdict.fail(str(error))
    return conclude(verdict, outside)


def _structural_faults(path: Path) -> list[str]:
    with reading_file(path) as file:
        return file.structural_faults()


def _verify_file(file: LogFile, outside: Outside, verdict: Verdict) -> None:
    head = check_signatures(verdict, file.handovers(), file.checkpoint(), outside)
    sizes = {checkpoint.size for checkpoint in (head, *outside.checkpoints) if checkpoint}
    roots, size = _Pass(file, verdict).run(sizes, head.size if head else None)
    for index in file.stray_search_rows():
        verdict.fail("the search table has a row for an entry that does not exist", index)
    if head and size < head.size:
        verdict.fail(f"the signed checkpoint covers {head.size:,} entries, and the log has only {size:,}")
    elif head and roots[head.size] != head.root:
        verdict.fail("the entries do not add up to the root hash in the signed checkpoint")
    for checkpoint in outside.checkpoints:
        if size < checkpoint.size:
            verdict.fail(
                f"your checkpoint covers {checkpoint.size:,} entries, and the log has only {size:,}: "
                "its end was cut off, or an older backup was restored"
            )
        elif roots[checkpoint.size] != checkpoint.root:
            fail_rewritten(verdict, checkpoint)


class _Pass:
    def __init__(self, file: LogFile, verdict: Verdict) -> None:
        self._file, self._verdict = file, verdict
        self._tree = Frontier()
        self._previous: str | None = None
        self._latest_us = 0
        # One bad leaf changes every hash after it. These two keep that from being blamed on the later entries.
        self._sound_so_far = self._last_was_sound = True

    def run(self, sizes: Collection[int], signed_size: int | None) -> tuple[dict[int, bytes], int]:
        """Returns the root that the entries give at each of `sizes`, and their number."""
        roots, expected, tree = {0: EMPTY_ROOT}, 0, self._tree
        for row in self._file.rows():
            if row.idx > expected:
                missing = "it is missing" if row.idx == expected + 1 else f"it and all up to {row.idx - 1} are missing"
                self._verdict.fail(f"{missing}, before {_name(row) or 'the next entry'}", expected)
                self._sound_so_far = self._last_was_sound = False
            expected = row.idx + 1
            envelope = read_envelope(row.envelope)
            fault = self._add_leaf(row, envelope)
            if signed_size is not None and not 0 <= row.idx < signed_size:
                fault = "it was inserted: the signed checkpoint does not cover it"
            if envelope and not fault:
                fault = self._check_contents(row, envelope)
            if fault:
                self._verdict.fail(fault, row.idx, self._record_of(row, envelope))
            if tree.size in sizes:
                roots[tree.size] = tree.root()
        return roots, tree.size

    def _add_leaf(self, row: Row, envelope: Envelope | None) -> str | None:
        leaf = leaf_hash(leaf_data(envelope, row.envelope) if envelope else b"")
        hashes, fault = self._tree.append(leaf), None
        if envelope is None:
            fault = UNREADABLE
        elif envelope.index != row.idx:
            fault = f"it was moved or inserted: it was logged as entry {envelope.index}"
        elif leaf != row.hashes[:HASH_BYTES]:
            fault = "its envelope or its hash was altered"
        elif self._last_was_sound and envelope.previous != self._previous:
            fault = "it does not follow the entry before it: one of the two was replaced"
        elif self._sound_so_far and envelope.latest_us != self._latest_us:
            fault = "it misstates the latest time before it"
        elif self._sound_so_far and hashes != row.hashes:
            fault = "its tree hashes were altered"
        if envelope and envelope.occurred_us and envelope.occurred_us > self._latest_us:
            self._latest_us = envelope.occurred_us
        self._previous, self._last_was_sound = leaf.hex(), fault is None
        self._sound_so_far &= fault is None
        return fault

    def _check_contents(self, row: Row, envelope: Envelope) -> str | None:
        record, fault = check_row(row, envelope)
        if fault:
            return fault
        if record is not None:
            self._verdict.intact += envelope.kind == "record"
        elif envelope.commitment:
            # The tombstone is believed here, and checked when the pass reaches it.
            if not self._file.has_tombstone(envelope.record_index):
                return NO_TOMBSTONE
            if any(row.keys):
                return "it is erased, yet the search table has a row for it"
            self._verdict.erased += envelope.kind == "record"
        elif envelope.kind == "tombstone":
            index = envelope.record_index
            if any(each and each.has_body for each in (self._file.row(index), *self._file.rows_about(index))):
                return NOT_ERASED
        return None

    def _record_of(self, row: Row, envelope: Envelope | None) -> str | None:
        if envelope is None:
            return _name(row)
        return envelope.id or (None if envelope.target is None else _name(self._file.row(envelope.target)))


def _name(row: Row | None) -> str | None:
    return row.id.decode(errors="replace") if row and row.id else None
