"""Measurement infrastructure: process isolation, timing, reference computations and the results file."""
