"""The regressor's Gaussian process. docs/methods.md gives the method.

`kernel` is its covariance, which `learning` fits by the marginal likelihood, along with the map of the
`columns` and the `warp` of the targets. `posterior` conditions it on the rows, and `model` joins the parts.
"""
