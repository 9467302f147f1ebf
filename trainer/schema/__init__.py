"""Defines what each JSON file of a run or a bundle holds. The public functions return the same dicts.

It may import `data_prep`, and nothing else but the standard library.
"""
