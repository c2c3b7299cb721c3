"""What each estimator's fit leaves, as immutable objects that convert to and from the model file."""
