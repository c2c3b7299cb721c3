"""The solver for thin factors, which have far fewer columns than rows and gain more when they need them.

It never forms a d x d matrix for a task: it maps the rows through the factors instead. Block 0 is the shared
one. These terms are used here:

floor
    On very wide rows the shared block is `floor * I + F F'`, and the number `floor` is learned too.
frame
    The coordinates in which a block's factor is written.
Laplacian
    For weighted pairs of rows of X, the sparse matrix L for which X' L X is their scatter.
"""
