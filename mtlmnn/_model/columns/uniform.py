"""`scale="uniform"`: one factor for all columns, which share a unit."""

from .transform import ColumnTransform


class Uniform(ColumnTransform):
    name = "uniform"
    sets_size = True
