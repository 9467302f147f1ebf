"""Measurements that take too long for the tests. Run them from the checkout, as `python -m benchmarks.NAME`."""
