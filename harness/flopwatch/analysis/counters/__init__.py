"""Turns hardware counters into metrics, and metrics into what limits a kernel."""
