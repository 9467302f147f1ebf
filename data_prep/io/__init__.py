"""Reads and writes bytes and tables on disk, in zips, in buckets and over HTTP.

It may import `common` and `schema`.
"""
