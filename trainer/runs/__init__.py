"""Keeps a run's folder, on disk or in a bucket.

It may import `data_prep`, `schema`, `config` and `runtime`.
"""
