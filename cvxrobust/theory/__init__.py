"""Large-sample theory: variance, sensitivity and maximum bias, and the least informative law behind RSBN.

It follows Huo and Ni, *RSBN: Regression with Stochastically Bounded Noises*, and Berrendero, Mendes and Tyler (2007) on
the maximum bias of MM and constrained M-estimates. Every result describes a fit without penalty or constraints.
"""

from cvxrobust.theory.asymptotics import asymptotic_variance, efficiency, gross_error_sensitivity
from cvxrobust.theory.bias import max_bias
from cvxrobust.theory.dominance import Dominance, cm_bias_ratio, cm_dominance, cm_efficiency
from cvxrobust.theory.laws import comparison_laws
from cvxrobust.theory.minimax import fisher_information, least_informative, tune_rsbn

__all__ = [
    "Dominance",
    "asymptotic_variance",
    "cm_bias_ratio",
    "cm_dominance",
    "cm_efficiency",
    "comparison_laws",
    "efficiency",
    "fisher_information",
    "gross_error_sensitivity",
    "least_informative",
    "max_bias",
    "tune_rsbn",
]
