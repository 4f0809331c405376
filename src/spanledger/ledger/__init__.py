"""Spans to entries: the counting rules, and the pipeline that applies them to a store."""
