from msgspec import Struct


class Section(Struct, forbid_unknown_fields=True):
    """A misspelt setting is an error, because ignoring it would give wrong figures in silence."""
