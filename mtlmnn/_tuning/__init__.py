"""Choosing settings on validation rows: the search of the CV class, and the folds of early stopping."""
