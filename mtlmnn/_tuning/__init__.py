"""The CV class's search for settings. docs/tuning.md describes it."""
