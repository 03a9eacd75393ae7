"""Rows that stay in Dask collections. Importing this package imports Dask."""

from cvxrobust.estimators.distributed.reading import predict, r_squared, read_data, read_design
from cvxrobust.estimators.distributed.rows import DaskRows

__all__ = ["DaskRows", "predict", "r_squared", "read_data", "read_design"]
