"""Budgets, the forecast for the month's end, and the alerts that are open."""
