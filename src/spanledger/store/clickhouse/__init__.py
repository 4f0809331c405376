"""The journal and the entries in ClickHouse, shared by many processes. Imported only where a folder uses it."""
