"""Parses and runs the `fieldtune` command.

It may import `trainer.api` and every layer below it.
"""
