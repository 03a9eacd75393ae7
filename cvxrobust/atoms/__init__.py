"""The losses as CVXPY atoms, and their cone forms."""

from cvxrobust.atoms.base import LossAtom
from cvxrobust.atoms.functions import atom_of, deadzone, huber, l1, quantile, rsbn

__all__ = ["LossAtom", "atom_of", "deadzone", "huber", "l1", "quantile", "rsbn"]
