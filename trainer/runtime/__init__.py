"""Finds the device, coordinates the ranks and handles signals.

It may import `data_prep`, `schema` and `config`.
"""
