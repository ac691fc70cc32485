"""Collects hardware counters on the runner, with rocprofv3 or ncu."""
