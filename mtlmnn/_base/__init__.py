"""What the public estimators share: base classes, stored state and its migrations, scorers and docstrings."""
