"""What is on disk. Spans are appended to a journal; entries, and the index to earlier spans, are DuckDB tables."""
