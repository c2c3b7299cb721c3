"""The contents of this module are in `idealized`."""

from .idealized import FeatureMap as FeatureMap
