"""Executors and sweeps."""
