"""Faults on a cluster of real processes. compat-tests/faults/README.md describes the checks."""
