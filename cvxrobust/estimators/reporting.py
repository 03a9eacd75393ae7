"""What every fitted estimator can say about its own uncertainty."""

from cvxrobust.inference import EstimatingEquation
from cvxrobust.losses import Loss


class Reporting:
    """The methods of an estimator that need the data again, since a fitted model keeps no copy of it."""

    loss_: Loss
    scale_: float

    def _estimating_equation(self) -> EstimatingEquation:
        return EstimatingEquation.of_loss(self.loss_, self.scale_)
