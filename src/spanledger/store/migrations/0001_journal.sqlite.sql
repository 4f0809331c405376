-- One row for each commit of received spans. Ids are never used again, because the ledger's index names them.
CREATE TABLE batches (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    received_at INTEGER NOT NULL,  -- Unix seconds
    expired INTEGER NOT NULL DEFAULT 0,
    spans INTEGER NOT NULL,
    body BLOB NOT NULL  -- zstd over MessagePack: {trace id: [span]}
);
CREATE INDEX unexpired_batches ON batches (received_at) WHERE expired = 0;

-- What was received, refused and dropped, since the folder was made.
CREATE TABLE tallies (
    topic TEXT NOT NULL,
    name TEXT NOT NULL,
    count INTEGER NOT NULL,
    PRIMARY KEY (topic, name)
) WITHOUT ROWID;
