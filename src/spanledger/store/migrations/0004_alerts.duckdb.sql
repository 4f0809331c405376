-- One row for each event that was queued for the webhook, so that none is sent twice.
CREATE TABLE alert_events (
    id VARCHAR PRIMARY KEY,
    raised_us BIGINT NOT NULL,
    alert VARCHAR NOT NULL,  -- as JSON
    attempts INTEGER NOT NULL DEFAULT 0,
    due_us BIGINT,  -- the next attempt; NULL once delivered
    delivered_us BIGINT,
    fault VARCHAR  -- of the last attempt; never the URL
);

-- The last drift that was told for each agent and direction, as JSON. Its estimated start wanders, so no id names it.
CREATE TABLE told_drifts (subject VARCHAR PRIMARY KEY, told VARCHAR NOT NULL);
