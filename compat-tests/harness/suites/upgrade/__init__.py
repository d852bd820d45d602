"""Upgrades from each release. compat-tests/upgrade/run runs these, and CI does not."""
