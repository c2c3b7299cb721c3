"""The model file, and tables in and out."""
