"""Prepares, trains, tests and calibrates, skipping what is up to date.

It may import `data_prep` and the layers from `schema` to `export`.
"""
