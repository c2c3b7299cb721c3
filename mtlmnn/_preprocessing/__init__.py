"""What is done to the columns before a metric is learned: scaling, clipping and missing-value codes."""
