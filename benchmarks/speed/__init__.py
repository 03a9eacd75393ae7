"""The speed benchmark: cvxrobust beside its peers, with the accuracy of each. Run ``python -m benchmarks.speed``."""
