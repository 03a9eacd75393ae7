"""Everything that this library uses of CVXPY beyond its documented interface, so that a new release is met here."""
