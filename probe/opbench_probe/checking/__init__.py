"""Checks a call's outputs: a variant against its reference, or a build against its baseline.

A check has two sides. In this package, `own` and `found` refer to the side that is being checked,
and `theirs` and `expected` to the reference. The "form" of a tensor is its dtype and shape.
"""
