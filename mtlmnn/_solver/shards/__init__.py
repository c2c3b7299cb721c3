"""The solver's view of the data: anchors, their targets and impostors, and sums over them."""
