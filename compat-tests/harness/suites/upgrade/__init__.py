"""Upgrades from each release. compat-tests/upgrade/run runs these, as part of `.ci/run full`."""
