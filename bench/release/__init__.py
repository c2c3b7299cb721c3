"""This checkout beside a released commit: the same metrics, and no slower."""
