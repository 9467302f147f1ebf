"""Defines the typed recipe, and loads it.

It may import `data_prep` and `schema`. It never imports torch.
"""
