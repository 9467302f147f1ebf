"""Predictions tables in, numbers out. Never imports torch."""
