"""The optimiser and its certificate. It knows rows, tasks and blocks, and nothing of scikit-learn."""
