"""What is wrong with someone's telemetry. Needs no store, and repeats names only: never content."""

from spanledger.reports.check.checker import Checked, Checker
from spanledger.reports.check.findings import TITLES, Finding

__all__ = ["TITLES", "Checked", "Checker", "Finding"]
