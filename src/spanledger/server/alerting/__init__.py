"""Telling a webhook of each alert, once."""
