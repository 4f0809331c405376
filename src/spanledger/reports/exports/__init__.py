"""Entries and statements as files for other tools: CSV, Parquet, xlsx and FOCUS."""
