"""Plumbing that knows nothing of learning: arrays, threads, memory and safe files."""
