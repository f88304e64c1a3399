"""The benchmark suite: `make bench`, or `python -m benchmarks --help`.

To add a measurement, see `benchmarks.measurement`.
"""
