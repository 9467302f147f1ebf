"""Turns a folder of frames into decisions, and writes them.

A bundle carries this folder, so it needs only numpy and Pillow, and never imports torch. Of the rest of fieldtune,
it may import only the modules that `trainer.export.runtime` lists.
"""
