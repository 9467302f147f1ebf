"""Augmentation that makes training images look like trap frames."""
