"""Backbones behind one protocol, the classifier on top, and what tuning does to them."""
