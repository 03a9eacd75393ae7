import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cvxrobust as cr
from cvxrobust.plots.bias import bias_curves


@pytest.fixture
def ax():
    figure, ax = plt.subplots()
    yield ax
    plt.close(figure)


def test_the_curves_are_the_theorys(ax):
    eps, mm = [0, 0.1, 0.34, 0.4], cr.MMRegressor()
    assert bias_curves([cr.SRegressor(), mm], eps, model="cauchy", upper=True, ax=ax) is ax
    s, lower, upper = (line.get_ydata() for line in ax.lines)
    assert_array_equal(s, cr.theory.max_bias(cr.SRegressor(), eps, "cauchy"))
    assert_array_equal(lower, cr.theory.max_bias(mm, eps, "cauchy"))
    assert_array_equal(upper, cr.theory.max_bias(mm, eps, "cauchy", bound="upper"))


def test_a_curve_that_breaks_down_does_not_flatten_the_others(ax):
    bias_curves([cr.SRegressor(breakdown=0.1201), cr.SRegressor()], ax=ax)
    assert np.isinf(ax.lines[0].get_ydata()[-1])
    assert ax.get_ylim()[1] == pytest.approx(1.05 * cr.theory.max_bias(cr.SRegressor(), 0.4))


def test_labels_stay_text(ax):
    bias_curves({"_first": cr.SRegressor(), r"$\nonsense$": cr.TauRegressor()}, [0.1, 0.2], ax=ax)
    ax.figure.canvas.draw()
    assert [text.get_text().strip() for text in ax.get_legend().texts] == ["_first", r"\$\nonsense\$"]


def test_one_estimator_gets_a_figure_of_its_own(ax):
    drawn = bias_curves(cr.CMRegressor(), [0.1, 0.2])
    plt.close(drawn.figure)
    assert drawn is not ax
    assert len(drawn.lines) == 1


@pytest.mark.parametrize("estimators", [[], [cr.Huber()]])
def test_nothing_to_draw_is_refused(ax, estimators):
    with pytest.raises(ValueError, match="high-breakdown"):
        bias_curves(estimators, ax=ax)
