"""Errors, progress reports, core counts and throughput.

It imports nothing else of fieldtune.
"""
