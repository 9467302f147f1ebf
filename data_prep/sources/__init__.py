"""Reads each labels format into records. Nothing after this folder knows the format.

It may import the layers from `common` to `detection`.
"""
