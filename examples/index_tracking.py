"""Track an index with 20 of its 60 stocks: long only, fully invested, and paying for turnover.

The returns are simulated, and one in fifty of the index's recorded returns is a bad tick.
"""

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import cvxrobust as cr

WINDOW, MONTH, HELD = 120, 20, 20

rng = np.random.default_rng(0)
days = WINDOW + 24 * MONTH
returns = rng.normal(3e-4, 0.01, (days, 1)) * rng.uniform(0.6, 1.4, 60) + 0.006 * rng.standard_t(5, (days, 60))
index = returns @ np.sort(rng.dirichlet(np.full(60, 0.5)))[::-1]
recorded = index + (rng.random(days) < 0.02) * rng.normal(0, 0.05, days)
stocks = returns[:, :HELD]


def track(loss, cost):
    """Rebalance monthly. Return each following day's tracking error, and the turnover at each rebalancing."""
    holdings, errors, turnover = None, [], []
    for today in range(WINDOW, days, MONTH):
        past, future = slice(today - WINDOW, today), slice(today, today + MONTH)
        penalty = None if holdings is None else lambda b, old=holdings: cost * cp.norm1(b - old)
        model = cr.MRegressor(loss, penalty=penalty, constraints=[cr.Bounds(lower=0), cr.SumTo(1)], fit_intercept=False)
        model.fit(stocks[past], recorded[past])
        errors.append(model.predict(stocks[future]) - index[future])
        turnover.append(0.0 if holdings is None else np.abs(model.coef_ - holdings).sum())
        holdings = model.coef_
    return np.array(errors), np.array(turnover)


figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
strategies = {
    "Least squares": (cr.Squared(), 0),
    "Huber": (cr.Huber(), 0),
    "Huber, turnover penalty": (cr.Huber(), 3e-7),
}
for name, (loss, cost) in strategies.items():
    errors, turnover = track(loss, cost)
    print(
        f"{name}: tracking error {errors.std() * np.sqrt(252):.2%} a year, turnover {turnover[1:].mean():.1%} a month"
    )
    left.plot(100 * np.sqrt(252) * errors.std(axis=1), label=name)
    right.plot(100 * turnover.cumsum(), label=name)
left.set(xlabel="month", ylabel="% a year", title="Tracking error out of sample", ylim=0)
right.set(xlabel="month", ylabel="% of the portfolio", title="Cumulative turnover")
right.legend()
plt.show()
