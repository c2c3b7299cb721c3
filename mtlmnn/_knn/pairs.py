"""The contents of this module are in `targets`."""

from .targets import nearest_pairs as nearest_pairs
from .targets import pair_codes as pair_codes
