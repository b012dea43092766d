"""Benchmarks nucleate against other k-means libraries. See `python -m benches --help`."""
