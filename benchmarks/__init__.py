"""Benchmarks against peer libraries. Run with `python -m benchmarks [NAME...]`."""
