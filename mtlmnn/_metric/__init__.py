"""Learned metrics, and the search for neighbours among the training rows under them."""
