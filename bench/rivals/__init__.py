"""The CV class beside the classifiers that people would otherwise use."""
