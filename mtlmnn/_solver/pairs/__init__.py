"""The solver of IdealizedKernel, which learns from similar and dissimilar pairs."""
