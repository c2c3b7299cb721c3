"""What users give: reading it, the Dataset, splits, and given targets and pairs."""
