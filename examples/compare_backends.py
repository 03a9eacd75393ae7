"""Every installed backend on one constrained Huber regression, first on tame data and then with gross outliers.

Both problems use CVXPY's own `huber`, whose cone form lets the outliers set a conic solver's tolerances.
"""

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import cvxrobust as cr

rng = np.random.default_rng(0)
X = rng.normal(size=(400, 10))
y = X[:, :3] @ [0.5, 0.3, 0.2] + 0.5 * rng.standard_t(3, 400)
spoiled = np.where(np.arange(400) % 50 == 0, 1e9, y)

for title, response in [("Heavy-tailed noise", y), ("The same, with 2% of y set to 1e9", spoiled)]:
    beta = cp.Variable(10)
    loss = cp.sum(cp.huber(response - X @ beta, 0.7))
    problem = cp.Problem(cp.Minimize(loss + 10 * cp.norm1(beta)), [beta >= -0.1, cp.sum(beta) == 1])
    comparison = cr.compare(problem, time_limit=1.0)
    print(f"{title}\n{comparison}\n")
    comparison.plot().suptitle(title)

plt.show()
