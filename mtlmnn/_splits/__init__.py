"""Parting rows into those to train on and those to validate on, so that the latter are like future rows."""
