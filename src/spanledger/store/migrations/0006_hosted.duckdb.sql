-- One row for each hosted session. `record` is a Session of sources/openai/records.py, as JSON.
CREATE TABLE hosted_sessions (
    id VARCHAR PRIMARY KEY,
    last_active_at BIGINT NOT NULL,
    fingerprint VARCHAR NOT NULL,
    unsettled BOOLEAN NOT NULL,
    untraced BOOLEAN NOT NULL,
    record VARCHAR NOT NULL
);
