"""Decision rules, which turn distances into class scores, and blends of them. See docs/methods.md."""

from .base import Rule
from .energy import Energy
from .linear import Linear
from .radial import Gaussian, Laplace, Manhattan
from .soft import SoftVote
from .vote import DistanceVote, Vote

# The values of `decision`. The search for settings tunes them in this order.
RULES: dict[str, type[Rule]] = {
    rule.name: rule for rule in (Vote, DistanceVote, Energy, Gaussian, Laplace, Manhattan, Linear, SoftVote)
}
