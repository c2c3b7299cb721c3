"""What a fit leaves, and how it answers. It knows nothing of the solver."""
