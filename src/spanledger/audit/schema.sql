PRAGMA user_version = 1;

-- Rows are only appended, and never change size: an erased body is overwritten with zeros where it lies. SQLite
-- moves rows between pages when they shrink, and that can leave copies which even `secure_delete` does not clear.
CREATE TABLE entries (
    idx INTEGER PRIMARY KEY,
    id TEXT,  -- this and `target` repeat the envelope, for look-ups
    target INTEGER,
    hashes BLOB NOT NULL,  -- of the leaf, then of each subtree that it completes
    envelope BLOB NOT NULL,
    salt BLOB,
    body BLOB
);
CREATE UNIQUE INDEX entries_by_id ON entries (id) WHERE id IS NOT NULL;
CREATE INDEX entries_by_target ON entries (target) WHERE target IS NOT NULL;

-- One row for each body. Text is hashed, since an index may keep stale copies of a deleted key.
CREATE TABLE search (
    idx INTEGER PRIMARY KEY,
    amends INTEGER,
    decision INTEGER,
    reviewer INTEGER,
    reviewed_us INTEGER,
    occurred_us INTEGER,  -- from here on, null for an amendment
    trace INTEGER,
    task INTEGER,
    agent INTEGER,
    version INTEGER,
    class INTEGER
);
CREATE INDEX search_by_time ON search (occurred_us);
-- By stretch of the log first: hashes are random, and a commit would else touch pages all over a large index.
CREATE INDEX search_by_trace ON search (idx >> 14, trace) WHERE trace IS NOT NULL;
CREATE INDEX search_by_task ON search (idx >> 14, task) WHERE task IS NOT NULL;
CREATE INDEX search_by_review ON search (reviewed_us, reviewer) WHERE reviewed_us IS NOT NULL;
CREATE INDEX search_by_amends ON search (amends) WHERE amends IS NOT NULL;

CREATE TABLE checkpoint (note TEXT NOT NULL);  -- the latest, written with the entries that it covers
CREATE TABLE handovers (number INTEGER PRIMARY KEY, note TEXT NOT NULL);

-- The sizes of the checkpoints that someone may hold. A bundle proves that it continues them.
CREATE TABLE handed_out (size INTEGER PRIMARY KEY);
