"""Turns the listed records into a usable corpus, split by site.

It may import the layers from `common` to `sources`.
"""
