"""What the conventions have no place for. Each key follows the user's namespace: `com.acme.task.id`."""

AGENT_VERSION = "agent.version"
TASK_ID = "task.id"
TASK_OUTCOME = "task.outcome"
REVIEW_ESCALATED = "review.escalated"
CACHE_RESULT = "cache.result"
CACHE_SAVED_USD = "cache.saved_usd"
FORGOTTEN = "(forgotten)"  # not None, or a span would inherit someone else's from its parent
LABEL_PREFIX = "label."
AUDIT_RECORD_ID = "audit.record_id"
DECISION = "decision"

MAX_LABEL_LENGTH = 200
