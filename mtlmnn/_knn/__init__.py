"""Exact searches on the kernels, which the solver and a fitted model both need."""
