"""The experiments of Parameswaran and Weinberger, "Large Margin Multi-Task Metric Learning", 2010."""
