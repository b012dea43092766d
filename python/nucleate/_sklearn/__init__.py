"""Integration with scikit-learn: input validation for estimators, export of fitted models, and the patch.

Only `patch` can be imported without importing scikit-learn.
"""
