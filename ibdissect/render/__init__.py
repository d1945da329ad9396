"""Dissected frames as text, JSON and typed columns."""
