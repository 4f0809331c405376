ALTER TABLE entries
    ADD COLUMN IF NOT EXISTS doubts Int32 AFTER rate_id,
    ADD COLUMN IF NOT EXISTS stated_as {name} AFTER doubts,
    ADD COLUMN IF NOT EXISTS region {name} AFTER stated_as,
    ADD COLUMN IF NOT EXISTS router {name} AFTER region,
    ADD COLUMN IF NOT EXISTS search_units {count} AFTER router,
    ADD COLUMN IF NOT EXISTS source {name} DEFAULT 'spans' AFTER search_units,
    ADD COLUMN IF NOT EXISTS coding_tool {name} AFTER source,
    ADD COLUMN IF NOT EXISTS billing {name} DEFAULT 'api' AFTER coding_tool,
    ADD COLUMN IF NOT EXISTS billing_stated Bool AFTER billing;

ALTER TABLE entries
    MODIFY COLUMN kind Enum8('call', 'failed', 'gateway_hit', 'tool', 'retrieval', 'agent', 'workflow', 'cache_hit',
                             'cache_miss', 'mark', 'gap', 'cycle', 'refused');

ALTER TABLE links
    ADD COLUMN IF NOT EXISTS outcome_key Nullable(Int32) AFTER length_ms,
    ADD COLUMN IF NOT EXISTS service_key Nullable(Int32) AFTER outcome_key,
    ADD COLUMN IF NOT EXISTS standing Nullable(Int32) AFTER service_key;
