"""Whether stored entries are what the log signed. All that is shown of a record passes through here."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from spanledger.audit.entries import Envelope, leaf_data, open_body, read_envelope
from spanledger.audit.file import DamagedLogError, LogFile, Row
from spanledger.audit.keys import KeyChain
from spanledger.audit.merkle import leaf_hash, verify_inclusion
from spanledger.audit.notes import Checkpoint
from spanledger.audit.search_keys import COLUMNS, Keys, keys_of
from spanledger.model.errors import BadInputError, NotFoundError
from spanledger.model.record import DecisionRecord, HumanReview, Record

Status = Literal["intact", "erased", "failed"]

UNREADABLE = "its envelope cannot be read"
BODY_ALTERED = "its body was altered"
NO_TOMBSTONE = "its body is gone, and no tombstone names it"
NOT_ERASED = "a tombstone names it, yet its body is there"
NOT_IN_TREE = "the signed checkpoint does not prove it"

_NO_KEYS = (None,) * len(COLUMNS)


def check_row(row: Row, envelope: Envelope) -> tuple[Record | None, str | None]:
    """The record, if there is one and it is as the envelope says, and what is wrong with the row."""
    record: Record | None = None
    keys: Keys = _NO_KEYS
    if row.has_body:
        if (record := open_body(envelope, row.salt, row.body)) is None:
            return None, BODY_ALTERED
        keys = keys_of(record, envelope)
    if row.keys != keys and (record is not None or envelope.commitment is None):
        edited = [name for name, found, right in zip(COLUMNS, row.keys, keys, strict=True) if found != right]
        return record, f"its search columns were altered: {', '.join(edited)}"
    if row.target != envelope.target or row.id != (envelope.id and envelope.id.encode()):
        return record, "its look-up columns were altered"
    return record, None


class Proved(Struct):
    """An entry that is in the signed tree."""

    envelope: Envelope
    record: Record | None  # None where it has no body, or not the right one
    row: Row
    leaf: bytes
    proof: list[bytes]


class History(Struct):
    """A record, and the later entries about it."""

    index: int
    record_id: str
    entries: list[Proved]  # in order, without those that cannot be proved
    faults: list[str]

    @property
    def status(self) -> Status:
        return "failed" if self.faults else "erased" if self.last("tombstone") else "intact"

    @property
    def record(self) -> DecisionRecord | None:
        return next((each.record for each in self.entries if isinstance(each.record, DecisionRecord)), None)

    @property
    def hold(self) -> Envelope | None:
        last = self.last("hold", "release")
        return last if last and last.kind == "hold" else None

    def last(self, *kinds: str) -> Envelope | None:
        return next((each.envelope for each in reversed(self.entries) if each.envelope.kind in kinds), None)


def standing(records: Iterable[Record | None]) -> tuple[str | None, HumanReview | None]:
    """The decision and the review that stand: of each, the one in the latest entry."""
    decision = review = None
    for record in records:
        if record is not None:
            decision, review = record.decision or decision, record.human_review or review
    return decision, review


class Prover:
    """Proves entries against the file's own checkpoint and key. Only `verify` can hold those against outside ones."""

    def __init__(self, file: LogFile) -> None:
        self.file = file
        try:
            self.keys = KeyChain(file.handovers())
            self.checkpoint = Checkpoint.parse(file.checkpoint())
            if not self.checkpoint.signed_by(self.keys.current):
                raise ValueError("its checkpoint is not signed by its key")
        except ValueError as error:
            raise DamagedLogError(f"the audit log is damaged: {error}. Run `spanledger audit verify`") from error

    def prove(self, row: Row) -> tuple[Proved | None, str | None]:
        if (envelope := read_envelope(row.envelope)) is None:
            return None, UNREADABLE
        size, root = self.checkpoint.size, self.checkpoint.root
        leaf, proof = leaf_data(envelope, row.envelope), self.file.tree.inclusion_proof(row.idx, size)
        if not verify_inclusion(leaf_hash(leaf), row.idx, size, proof, root):
            return None, NOT_IN_TREE
        record, fault = check_row(row, envelope)
        return Proved(envelope, record, row, leaf, proof), fault

    def history(self, index: int) -> History:
        first = self.file.row(index)
        if first is None:
            return History(index, "", [], [f"entry {index} is missing"])
        history = History(index, (first.id or b"").decode(errors="replace"), [], [])
        for row in first, *self.file.rows_about(index):
            proved, fault = self.prove(row)
            if fault:
                history.faults.append(f"entry {row.idx}: {fault}")
            if proved and proved.envelope.record_index == index:
                history.entries.append(proved)
        if history.entries and history.entries[0].envelope.index == index:
            history.record_id = history.entries[0].envelope.id or ""
        erased = history.last("tombstone") is not None
        for each in history.entries:
            if each.envelope.commitment and each.row.has_body == erased:
                history.faults.append(f"entry {each.row.idx}: {NOT_ERASED if erased else NO_TOMBSTONE}")
        return history

    def find(self, record_id: str) -> History:
        """By the id of the record, or of one of its amendments."""
        row = self.file.row_with_id(record_id)
        if row is None:
            raise no_such_record(record_id)
        history = self.history(row.record_index)
        if not history.faults and all(each.envelope.id != record_id for each in history.entries):
            history.faults.append(f"entry {row.idx}: its look-up columns were altered")
        return history

    def find_sound(self, record_id: str) -> History:
        """A record that a new entry may point to."""
        history = self.find(record_id)
        require_sound(history)
        if history.record_id != record_id:
            raise BadInputError(f"{record_id} is a later entry of record {history.record_id}: name that record")
        return history


def require_sound(history: History) -> History:
    if history.faults:
        fault = f"record {history.record_id} fails its proof ({history.faults[0]})"
        raise DamagedLogError(f"{fault}. Run `spanledger audit verify`")
    return history


def no_such_record(record_id: str) -> NotFoundError:
    return NotFoundError(f"no record {record_id[:200]!r} is in the audit log")
