"""Reads a detector's boxes, and defines the protocol that detectors follow.

It may import the layers from `common` to `imaging`.
"""
