"""Defines the typed recipe, and loads it.

It may import `data_prep`. It never imports torch.
"""
