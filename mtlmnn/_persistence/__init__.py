"""The model file: writing it, reading it, and checking what was read."""
