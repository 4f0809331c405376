-- Each statement must be safe to repeat. Rows are never changed: store/clickhouse/commits.py says which ones count.
-- {row} is a row's identity, {replicated} the engine's prefix on a cluster, and {durable} the settings for fsync.

CREATE TABLE IF NOT EXISTS commits (term UInt32, step UInt32, holder String, at DateTime64(3) DEFAULT now64(3), state String)
ENGINE = {replicated}ReplacingMergeTree(step) ORDER BY (term, holder, state = '') SETTINGS {durable};

-- The openings of the books' folder, as terms that record no state.
CREATE TABLE IF NOT EXISTS keepers (term UInt32, step UInt32, holder String, at DateTime64(3) DEFAULT now64(3), state String)
ENGINE = {replicated}ReplacingMergeTree(step) ORDER BY (term, holder) SETTINGS {durable};

-- The rows that a commit took out, until a sweep deletes them.
CREATE TABLE IF NOT EXISTS removed (source LowCardinality(String), version UInt64, row UInt64, removed_in UInt64)
ENGINE = {replicated}MergeTree ORDER BY (source, removed_in, version, row) SETTINGS {durable};

-- What receivers acknowledged. The settler numbers it, and moves it to `batches`.
CREATE TABLE IF NOT EXISTS inbox (
    version UInt64, row UInt64, received_at Int64, spans UInt32, tallies String, body String CODEC(NONE)
) ENGINE = {replicated}MergeTree ORDER BY (version, row) SETTINGS {durable}, index_granularity = 16;

CREATE TABLE IF NOT EXISTS batches (
    id Int64, received_at Int64, expired Bool, spans UInt32, body String CODEC(NONE), {row},
    INDEX receipts received_at TYPE minmax
) ENGINE = {replicated}MergeTree ORDER BY id SETTINGS {durable}, index_granularity = 16;

-- The rest are the tables of 0002_ledger.duckdb.sql and 0007_forgotten.duckdb.sql.
CREATE TABLE IF NOT EXISTS entries (
    kind Enum8('call', 'failed', 'gateway_hit', 'tool', 'retrieval', 'agent', 'workflow', 'cache_hit', 'cache_miss',
               'mark', 'gap', 'cycle'),
    trace_id UUID,
    span_id UInt64,
    time_us Int64 CODEC(Delta, ZSTD),
    duration_us Int64 CODEC(T64, ZSTD),
    service {name},
    environment {name},
    workflow {name},
    agent {name},
    agent_version {name},
    prompt {name},
    prompt_version {name},
    task {text},
    outcome {name},
    escalated Nullable(Bool),
    "user" {text},
    conversation {text},
    labels Map(LowCardinality(String), Nullable(String)) CODEC(ZSTD),
    invocation UInt64,
    sampled Bool,
    failed Bool,
    record_ids Array(String),
    tool {name},
    data_source {name},
    provider {name},
    model {name},
    tier {name},
    response_id {text},
    input_tokens {count},
    output_tokens {count},
    cache_read_tokens {count},
    cache_write_tokens {count},
    cache_write_1h_tokens {count},
    reasoning_tokens {count},
    input_audio_tokens {count},
    output_audio_tokens {count},
    cache_read_audio_tokens {count},
    input_image_tokens {count},
    output_image_tokens {count},
    cache_read_image_tokens {count},
    web_searches {count},
    file_searches {count},
    summed Bool,
    stated_usd {money},
    saved_usd {money},
    cost_usd {money},
    cache_saved_usd {money},
    lower_bound Bool,
    rate_id {name},
    {row}
) ENGINE = {replicated}MergeTree ORDER BY time_us SETTINGS {durable};

CREATE TABLE IF NOT EXISTS rates (id String, card String, {row})
ENGINE = {replicated}MergeTree ORDER BY id SETTINGS {durable};

CREATE TABLE IF NOT EXISTS forgotten (salt String, digest String, until_us Int64, {row})
ENGINE = {replicated}MergeTree ORDER BY digest SETTINGS {durable};

-- These two are probed with thousands of random keys at once, so their granules are small.
CREATE TABLE IF NOT EXISTS trace_batches (trace_id UUID, batch Int64, {row})
ENGINE = {replicated}MergeTree ORDER BY trace_id SETTINGS {durable}, index_granularity = 512;

CREATE TABLE IF NOT EXISTS links (
    trace_id UUID,
    response_key Nullable(Int64),
    id_key Nullable(Int32),
    shape_key Nullable(Int32),
    emitter_key UInt32,
    start_ms Int64 CODEC(Delta, ZSTD),
    length_ms Int64 CODEC(T64, ZSTD),
    {row},
    INDEX ends start_ms + length_ms TYPE minmax GRANULARITY 16,
    PROJECTION by_response (SELECT response_key, trace_id, version ORDER BY response_key)
) ENGINE = {replicated}MergeTree ORDER BY start_ms
SETTINGS {durable}, index_granularity = 512, allow_nullable_key = 1, lightweight_mutation_projection_mode = 'rebuild';
