"""The emitters under which `import` sends the records of other tools' exports. Their names are a stored format."""

from spanledger.model.span import Source

# The first two start as those tools' own emitters do, so their dialects and habits apply.
LITELLM, LANGFUSE, BATCH, TABLE = "litellm.export", "langfuse.export", "batch.export", "table.export"
TABLE_OF_DAYS = "table.export.days"  # its calls have a day and no time, and are put at noon
BATCH_SUM = "batch.export.sum"  # the sum of a file of results; see counting/batch_sums.py

SOURCE_OF_EXPORT: dict[str, Source] = {
    LITELLM: "litellm",
    LANGFUSE: "langfuse",
    BATCH: "batch",
    BATCH_SUM: "batch",
    TABLE: "table",
    TABLE_OF_DAYS: "table",
}
