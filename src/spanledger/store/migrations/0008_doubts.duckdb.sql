-- See model/entry.py. Earlier entries have no doubts, so their totals keep their status.
ALTER TABLE entries ALTER kind TYPE ENUM ('call', 'failed', 'gateway_hit', 'tool', 'retrieval', 'agent', 'workflow',
                                          'cache_hit', 'cache_miss', 'mark', 'gap', 'cycle', 'refused');
ALTER TABLE entries ADD COLUMN doubts INTEGER DEFAULT 0;
ALTER TABLE entries ADD COLUMN stated_as VARCHAR;
ALTER TABLE entries ADD COLUMN region VARCHAR;
ALTER TABLE entries ADD COLUMN router VARCHAR;
ALTER TABLE entries ADD COLUMN search_units BIGINT;
ALTER TABLE entries ADD COLUMN source VARCHAR DEFAULT 'spans';
ALTER TABLE entries ADD COLUMN coding_tool VARCHAR;
ALTER TABLE entries ADD COLUMN billing VARCHAR DEFAULT 'api';
ALTER TABLE entries ADD COLUMN billing_stated BOOLEAN DEFAULT false;

-- See store/watermarks.py. The journal has two tables of the same names.
CREATE TABLE folder (
    id BIGINT NOT NULL,
    first_batch BIGINT NOT NULL  -- the first that was counted by today's rules: `verify` counts no earlier one again
);
CREATE TABLE revisions (writer BIGINT NOT NULL, number BIGINT NOT NULL);

-- See Link in model/span.py.
ALTER TABLE links ADD COLUMN outcome_key INTEGER;
ALTER TABLE links ADD COLUMN service_key INTEGER;
ALTER TABLE links ADD COLUMN standing INTEGER;

-- See api/change_log.py.
CREATE TABLE change_log (
    number BIGINT NOT NULL,
    time_us BIGINT NOT NULL,
    author VARCHAR,
    summary VARCHAR NOT NULL,
    effect VARCHAR NOT NULL
);

-- See features/statement/snapshots.py. Only `forget` ever changes a closed month's entries, and nothing its inputs.
CREATE TABLE closed_inputs (month VARCHAR NOT NULL, taken_at VARCHAR NOT NULL, inputs VARCHAR NOT NULL);
CREATE TABLE closed_entries AS
SELECT ''::VARCHAR AS month, kind, trace_id, time_us, duration_us, service, environment, workflow, agent, agent_version,
       task, outcome, "user", conversation, labels, data_source, provider, model, input_tokens, output_tokens,
       cache_read_tokens, cache_write_tokens, search_units, cost_usd, sampled, lower_bound, doubts, source, coding_tool,
       billing
FROM entries LIMIT 0;

-- See Progress in features/coding/recording.py.
CREATE TABLE coding_readers (reader VARCHAR NOT NULL, watermark BIGINT NOT NULL);

-- See store/summaries.py. These tables start empty, and the settler fills them.
ALTER TABLE entries ADD COLUMN batch BIGINT DEFAULT 0;  -- the last of the settlement that wrote it
ALTER TABLE progress ADD COLUMN summarised_batch BIGINT DEFAULT 0;
CREATE TABLE segments (
    time_us BIGINT NOT NULL,
    until_us BIGINT NOT NULL,
    first_us BIGINT NOT NULL,
    last_us BIGINT NOT NULL,
    entries BIGINT NOT NULL,
    labels VARCHAR[] NOT NULL
);
CREATE TABLE summaries (time_us BIGINT NOT NULL, place INTEGER NOT NULL, name VARCHAR NOT NULL, dimensions VARCHAR[] NOT NULL);
CREATE TABLE summary_rows AS
SELECT ''::VARCHAR AS summary, time_us, time_us AS latest_us, 0::BIGINT AS entries, cost_usd AS highest_usd,
       service, environment, workflow, agent, agent_version, prompt, prompt_version, provider, model, tier, tool,
       data_source, outcome, "user", conversation, source, coding_tool, labels,
       kind, billing, failed, sampled, lower_bound, doubts, rate_id,
       input_tokens, cache_read_tokens, cache_write_tokens, output_tokens, reasoning_tokens, search_units,
       cost_usd, stated_usd, cache_saved_usd, saved_usd
FROM entries LIMIT 0;

-- See store/task_summaries.py.
CREATE TABLE task_counts (
    time_us BIGINT NOT NULL,
    dimension VARCHAR NOT NULL,
    value VARCHAR,
    tasks BIGINT NOT NULL,
    successful BIGINT NOT NULL,
    failed BIGINT NOT NULL
);
CREATE TABLE task_runs (
    time_us BIGINT NOT NULL,
    trace_id UUID NOT NULL,
    task VARCHAR,
    is_named BOOLEAN NOT NULL,  -- its entries name the task themselves, and do not take their run's
    service VARCHAR,
    environment VARCHAR,
    workflow VARCHAR,
    agent VARCHAR,
    verdict BIGINT
);
CREATE TABLE shared_tasks (time_us BIGINT NOT NULL, task VARCHAR, run UUID);

-- See store/key_files.py. Earlier links have no batch, so they get negative numbers in the order of their hours.
ALTER TABLE links ADD COLUMN batch BIGINT;
ALTER TABLE links ALTER batch TYPE BIGINT USING start_ms // 3600000 - 1000000000;
CREATE TABLE index_blocks (
    until_batch BIGINT NOT NULL,
    first_ms BIGINT,
    last_ms BIGINT,
    file VARCHAR NOT NULL
);
