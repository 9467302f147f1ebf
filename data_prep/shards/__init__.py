"""Writes and reads the WebDataset tars and their index.

It may import every other folder of `data_prep`.
"""
