"""Distance metrics for nearest-neighbour classification across related tasks."""
