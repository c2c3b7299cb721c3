"""From a Dataset and settings to a fitted model."""
