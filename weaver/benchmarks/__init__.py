"""Timing the operators against the best that PyTorch and its libraries can do. Needs only torch and numpy.

`case` names a shape, `problem` makes its inputs, `peers` picks its rivals, and `measure` checks and times them all.
"""
