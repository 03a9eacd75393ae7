"""The "newton" backend, which folds the rows. It starts in `minimize`."""
