"""Estimators of scikit-learn's kind, with their penalties and constraints."""
