"""In-memory input: reading X, y, tasks and weights into a `Dataset`, and splitting it for validation."""
