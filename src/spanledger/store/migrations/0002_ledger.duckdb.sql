-- See model/entry.py for the meaning of each column.
CREATE TABLE entries (
    kind ENUM ('call', 'failed', 'gateway_hit', 'tool', 'retrieval', 'agent', 'workflow', 'cache_hit', 'cache_miss',
               'mark', 'gap', 'cycle') NOT NULL,
    trace_id UUID NOT NULL,
    span_id UBIGINT NOT NULL,
    time_us BIGINT NOT NULL,
    duration_us BIGINT NOT NULL,
    service VARCHAR,
    environment VARCHAR,
    workflow VARCHAR,
    agent VARCHAR,
    agent_version VARCHAR,
    prompt VARCHAR,
    prompt_version VARCHAR,
    task VARCHAR,
    outcome VARCHAR,
    escalated BOOLEAN,
    "user" VARCHAR,
    conversation VARCHAR,
    labels MAP(VARCHAR, VARCHAR),
    invocation UBIGINT NOT NULL DEFAULT 0,
    sampled BOOLEAN NOT NULL DEFAULT false,
    failed BOOLEAN NOT NULL DEFAULT false,
    record_ids VARCHAR[],
    tool VARCHAR,
    data_source VARCHAR,
    provider VARCHAR,
    model VARCHAR,
    tier VARCHAR,
    response_id VARCHAR,
    input_tokens BIGINT,
    output_tokens BIGINT,
    cache_read_tokens BIGINT,
    cache_write_tokens BIGINT,
    cache_write_1h_tokens BIGINT,
    reasoning_tokens BIGINT,
    input_audio_tokens BIGINT,
    output_audio_tokens BIGINT,
    cache_read_audio_tokens BIGINT,
    input_image_tokens BIGINT,
    output_image_tokens BIGINT,
    cache_read_image_tokens BIGINT,
    web_searches BIGINT,
    file_searches BIGINT,
    summed BOOLEAN NOT NULL DEFAULT false,
    stated_usd DECIMAL(38, 12),
    saved_usd DECIMAL(38, 12),
    cost_usd DECIMAL(38, 12),
    cache_saved_usd DECIMAL(38, 12),
    lower_bound BOOLEAN NOT NULL DEFAULT false,
    rate_id VARCHAR
);

-- Every rate card that an entry names, as JSON.
CREATE TABLE rates (id VARCHAR PRIMARY KEY, card VARCHAR NOT NULL);

-- One row for each restatement of history, as JSON.
CREATE TABLE repricings (time_us BIGINT NOT NULL, record VARCHAR NOT NULL);

-- The last batch of the journal that the tables account for. It moves in the same transaction as they do.
CREATE TABLE progress (settled_batch BIGINT NOT NULL);
INSERT INTO progress VALUES (0);

-- These two are narrow on purpose: one scan answers all the look-ups of a settlement, and no index has to be kept up.
CREATE TABLE trace_batches (trace_id UUID NOT NULL, batch BIGINT NOT NULL);
CREATE TABLE links (
    trace_id UUID NOT NULL,
    response_key BIGINT,
    id_key INTEGER,
    shape_key INTEGER,
    emitter_key UINTEGER NOT NULL,
    start_ms BIGINT NOT NULL,
    length_ms BIGINT NOT NULL
);
