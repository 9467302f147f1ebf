"""Turns image files into pixels, and measures them.

It may import `common`, `schema` and `io`.
"""
