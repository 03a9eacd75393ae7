"""Reading a CVXPY problem as loss terms over rows, and a rest."""
