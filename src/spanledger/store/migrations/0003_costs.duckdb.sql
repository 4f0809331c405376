-- See model/costs.py. An import's record is JSON.
CREATE TABLE cost_imports (id VARCHAR NOT NULL, record VARCHAR NOT NULL);
CREATE TABLE cost_rows (
    import_id VARCHAR NOT NULL,
    line VARCHAR NOT NULL,
    first_day DATE NOT NULL,
    last_day DATE NOT NULL,
    amount DECIMAL(38, 12),
    currency VARCHAR,
    minutes DECIMAL(38, 12),
    key VARCHAR,
    task VARCHAR,
    trace_id VARCHAR,
    record_id VARCHAR,
    reference VARCHAR
);
CREATE TABLE dated_rates (unit VARCHAR NOT NULL, since DATE NOT NULL, rate VARCHAR NOT NULL, currency VARCHAR NOT NULL);

-- A closed month's statements as they were, as JSON: one for each currency and grouping. Never updated.
CREATE TABLE closed_statements (
    month VARCHAR NOT NULL,
    position INTEGER NOT NULL,
    currency VARCHAR NOT NULL,
    dimensions VARCHAR NOT NULL,
    statement VARCHAR NOT NULL
);
