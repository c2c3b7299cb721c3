"""The contents of this module are in `index`."""

from .index import TIE as TIE
from .index import centre_of as centre_of
from .index import check_neighbour_count as check_neighbour_count
from .index import few_of as few_of
from .index import visible_ranges as visible_ranges
