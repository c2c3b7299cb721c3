"""The optimiser, and the lower bound that proves how near its answer is to the optimum.

It knows rows, tasks and matrices, and nothing of scikit-learn. docs/methods.md has the mathematics. These
terms are used throughout:

anchor, target, impostor
    An anchor is a row whose margin enters the objective. Its targets are the rows of its own class that it
    is pulled towards. An impostor is a row of another class that comes within the anchor's margin.
pull, push
    The two sums of the loss: the squared distances to the targets, and the hinges of all triples
    (anchor, target, impostor).
block, factor
    A task's metric is a sum of positive semidefinite blocks, such as the shared one and its own. Each is
    written F F', where F is its factor. `square` has the solver for d x d factors, and `thin` that for
    factors with far fewer columns.
slot
    The number of a distinct metric. Tasks that use the same blocks share a slot.
scatter
    A weighted sum of the outer products v v' of differences v between rows. Unless said otherwise, the
    differences are those between anchors and their targets.
working set
    The pairs (anchor, impostor) that were near at the last search. Steps look at no other pairs.
shard
    Some or all of one task's anchors, with their targets and their part of the working set.
round
    Some L-BFGS steps, perhaps a new choice of targets, a search that renews the working set, and a bound.
gap
    The objective's excess over the lower bound, as a share of the objective.
"""
