"""The values of `decision`. A subclass of `Rule` in any file of this folder adds one."""

from .energy import Energy
from .rule import Rule as Rule
from .vote import DistanceVote, Vote

RULES = {rule.name: rule for rule in (Vote, DistanceVote, Energy)}
