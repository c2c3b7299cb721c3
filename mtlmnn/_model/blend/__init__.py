"""Rules that draw on all tasks' rows, calibration, and blends. docs/rules.md describes them."""
