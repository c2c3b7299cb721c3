"""The values of `scale`. A subclass of `ColumnTransform` in any file of this folder adds one."""

from ..registry import classes_by_name
from .transform import ColumnTransform

TRANSFORMS = classes_by_name(__name__, ColumnTransform)
