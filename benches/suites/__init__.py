"""Benchmark definitions: workloads, timed tasks, table formatters and the suites that combine them."""
