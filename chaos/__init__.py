"""A fault campaign: see `scripts/chaos --help`."""
