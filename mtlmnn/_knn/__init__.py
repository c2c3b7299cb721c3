"""Exact searches for nearest rows, which both the solver and a fitted model use.

The compiled kernels do the searching. This package lays out the rows for them, and states the searches that
several callers need. A search sees rows by *position*, which is their place in the rows being searched.
"""
