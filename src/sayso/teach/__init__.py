"""`sayso teach`: a person labels rows, while a model learns from them and tests its promise.

`session.py` is what the page calls. `workspace.py` has all that is on disk, `learner.py` the work in the background,
and `trial.py` the plan that keeps a promise valid although the labeller stops when it passes.
"""
