"""The values of `decision`. A subclass of `Rule` in any file of this folder adds one."""

from ..registry import classes_by_name
from .rule import Rule

RULES = classes_by_name(__name__, Rule)
