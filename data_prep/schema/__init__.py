"""Defines what a record, a label, a taxon and a time are.

It may import `common`.
"""
