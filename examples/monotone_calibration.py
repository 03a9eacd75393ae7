"""A calibration curve that must not fall, from readings of which a tenth have bad leverage.

A sensor's reading rises with the dose, and by 1.5 for each degree Celsius. In a tenth of the rows the temperature was
logged in Fahrenheit. Those rows pull any convex fit to themselves, and an MM-estimate under the same constraint
ignores them.
"""

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import cvxrobust as cr

CURVE = "bs(dose, df=10, lower_bound=0, upper_bound=10)"
FORMULA = f"reading ~ {CURVE} + temperature"
ROOM = 20.0


def true_reading(dose, temperature):
    return 10 + 12 / (1 + np.exp(-1.6 * (dose - 5))) + 1.5 * (temperature - ROOM)


def simulate(rng, count=300):
    frame = pd.DataFrame({"dose": rng.uniform(0, 10, count), "temperature": rng.normal(ROOM, 2.5, count)})
    frame["reading"] = true_reading(frame["dose"], frame["temperature"]) + rng.normal(size=count)
    wrong = np.arange(count) < count // 10
    frame.loc[wrong, "temperature"] = 32 + 1.8 * frame.loc[wrong, "temperature"]
    return frame, wrong


def rising(b):
    """A spline rises if its coefficients do. The formula holds the first at zero, beside the intercept."""
    return [b[CURVE][0] >= 0, cp.diff(b[CURVE]) >= 0]


def draw(frame, wrong, models):
    _, (left, right) = plt.subplots(1, 2, figsize=(11, 4.5), layout="constrained")
    doses = pd.DataFrame({"dose": np.linspace(0, 10, 200), "temperature": ROOM})
    temperatures = pd.DataFrame({"dose": 5.0, "temperature": np.linspace(12, 80, 200)})
    noise = frame["reading"] - true_reading(frame["dose"], frame["temperature"])
    for ax, grid, name in ((left, doses, "dose"), (right, temperatures, "temperature")):
        ax.plot(grid[name], true_reading(grid["dose"], grid["temperature"]), "k--", label="truth", zorder=3)
        for label, model in models.items():
            ax.plot(grid[name], model.predict(grid), linewidth=2, label=label)
    left.plot(frame["dose"][~wrong], (true_reading(frame["dose"], ROOM) + noise)[~wrong], ".", color="0.7", zorder=1)
    at_mid_dose = true_reading(5.0, frame["temperature"]) + noise
    right.plot(frame["temperature"][~wrong], at_mid_dose[~wrong], ".", color="0.7", zorder=1, label="sound rows")
    right.plot(frame["temperature"][wrong], at_mid_dose[wrong], "x", color="C3", label="logged in Fahrenheit")
    left.set(xlabel="dose", ylabel="reading at 20 °C", title="The calibration curve")
    right.set(xlabel="logged temperature", ylabel="reading at dose 5", title="The effect of temperature", ylim=(0, 45))
    right.legend(loc="upper right")


def main():
    frame, wrong = simulate(np.random.default_rng(0))
    models = {
        "monotone Huber": cr.MRegressor(cr.Huber(), formula=FORMULA, constraints=rising).fit(frame),
        "monotone MM": cr.MMRegressor(formula=FORMULA, constraints=rising).fit(frame),
    }
    print("The true effect of a degree is 1.5, and the noise's standard deviation is 1.")
    for label, model in models.items():
        effect, ignored = model.coef_[model.coef_names_.index("temperature")], model.weights_ == 0
        print(
            f"{label:>14}: effect {effect:.2f}, scale {model.scale_:.2f}; ignores {ignored[wrong].sum()} of "
            f"{wrong.sum()} wrong rows and {ignored[~wrong].sum()} of {(~wrong).sum()} sound ones"
        )
    draw(frame, wrong, models)
    plt.show()


if __name__ == "__main__":
    main()
