"""The solver for blocks that are thin factors, each in the span of its own rows."""
