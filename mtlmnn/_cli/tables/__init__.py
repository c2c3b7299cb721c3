"""Reading and writing the command line's tables."""
