"""Reports, lists, labels, keys and the audit trail, in SQLite or PostgreSQL. Never a file's bytes."""

from ensemble.store.core import Store

__all__ = ["Store"]
