"""Raw spans to Spans: what each family of emitters means by its attributes."""

from spanledger.dialects.reader import Reader, Reading

__all__ = ["Reader", "Reading"]
