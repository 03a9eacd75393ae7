"""Changes to a random problem that give it a feature which the generator never draws."""

from dataclasses import replace

import numpy as np

import cvxrobust as cr
from tests.stress.generator import HIGH_BREAKDOWN, TAME_OUTLIER, generate
from tests.stress.reference import slope


def raw_units(case, rng):
    """The penalty and constraints act on the coefficients of columns that were never standardised."""
    units = 8.0 ** rng.integers(-4, 5, case.width)
    return replace(case, column_units=units, rest_units=1 / units)


def own_intercept(case, rng):
    """The constant is a column like any other, under the rest, and the first column is a year or a date."""
    level, units = 2.0 ** rng.choice([8, 16, 24]), np.ones(case.width)
    units[0] = level
    parts = [replace(part, X=part.X.copy()) for part in case.parts]
    for part in parts:
        part.X[:, 0], part.X[:, -1] = 1 + part.X[:, 0] / level, 1.0
    plain = replace(case, parts=tuple(parts), intercept=False, timestamp=0.0, offset=0.0)
    return replace(plain, column_units=units, rest_units=1 / units)


def polynomial(case, rng):
    """The first columns are the powers of one variable."""
    parts, degree = [replace(part, X=part.X.copy()) for part in case.parts], min(case.width, 8)
    for part in parts:
        part.X[:, :degree] = rng.random((len(part.y), 1)) ** np.arange(1, degree + 1)
    return replace(case, parts=tuple(parts), timestamp=0.0)


def reward(case, rng):
    """A linear reward, which either a lasso holds or nothing can."""
    if rng.random() < 0.5 or any(isinstance(part.loss, cr.Squared) for part in case.parts):
        return replace(case, rest="held reward")
    parts = [replace(part, loss=_with_delta(part.loss)) for part in case.parts]
    slopes = [slope(part.loss, 1e9) * max(1, 1 / slope(part.loss, 1.0), _softness(part.loss)) for part in parts]
    most = sum(each * part.shares @ np.abs(part.X[:, 0]) for each, part in zip(slopes, parts, strict=True))
    return replace(case, parts=tuple(parts), rest="unbounded", strength=2 * most + 1)


def _with_delta(loss):
    return replace(loss, delta=1.0) if getattr(loss, "delta", 1) is None else loss


def _softness(loss):
    return 1.0 if hasattr(loss, "kinks") else 1 / float(loss.psi_prime(0.0))


def cross_validated(case, rng):
    """`MRegressorCV` chooses the strength."""
    rest = rng.choice(["lasso", "ridge", "elastic net", "fused lasso", "positive lasso", "lasso with a sum"])
    return replace(case, route="MRegressorCV", rest=str(rest), outlier=TAME_OUTLIER)


def distributed(case, rng):
    """The rows are Dask arrays."""
    return replace(case, is_sparse=False, chunks=int(rng.integers(1, 4)))


VARIATIONS = [raw_units, own_intercept, polynomial, reward, cross_validated, distributed]
LARGE = {(900, 70): 3, (2500, 66): 1, (100, 130): 2, (9000, 5): 1}  # for working sets, samples and tangents


def large(seed, route=None):
    """Return a problem of a size at which the solver takes its short cuts."""
    drawn = generate(seed, route).route
    return generate(seed, route or (drawn if drawn in ("verify", "MRegressor") else "newton"), LARGE)


def grouped(seed, route=None):
    """Return a problem with a group lasso on all its columns, which may be many."""
    rng, drawn = np.random.default_rng([seed, 1]), generate(seed).route
    route = route or (drawn if drawn in ("auto", "newton", "verify", "proximal") else "MRegressor")
    case = generate(seed, route, {(40, 150): 1, (300, 70): 1} if rng.random() < 0.5 else None)
    case = replace(case, rest=str(rng.choice(["all groups", "all groups", "sparse groups", "groups with a sum"])))
    return raw_units(case, rng) if rng.random() < 0.2 else case


def varied(seed, route=None):
    """Return the problem with this seed, under one of the variations in turn."""
    vary = VARIATIONS[seed % len(VARIATIONS)]
    case = generate(seed, route)
    if vary in (cross_validated, distributed) or case.route in HIGH_BREAKDOWN:
        case = generate(seed, "MRegressor")
    return replace(vary(case, np.random.default_rng([seed, 1])), variation=vary.__name__)
