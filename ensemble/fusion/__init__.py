"""Opinions in, a decision out: pure, batched NumPy. Only the modules that fit a jury import SciPy."""
