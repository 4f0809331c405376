"""The audit log: decision records in a signed Merkle tree, in one SQLite file. docs/audit-format.md has the formats."""
