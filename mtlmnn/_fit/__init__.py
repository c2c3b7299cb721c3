"""From a `Dataset` and settings to a fitted model.

Start at `fit.py`. It sets a `Problem` up, in the form that `plan.py` chooses, and runs the loop in
`monitors.py`. `svm.py` and `idealized.py` are the separate fits of `MultiTaskSVC` and `IdealizedKernel`.
"""
