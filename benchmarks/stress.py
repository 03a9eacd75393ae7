"""Solve seeded random problems through `cr.solve` and the estimators, and count the outcomes by kind.

Run it from the repository's root, as ``python -m benchmarks.stress``. Each problem that does not come out right is
printed with its seed, and makes the exit status 1.
"""

import argparse
import sys
from collections import Counter

from tqdm.auto import tqdm

from tests.stress.checker import check
from tests.stress.generator import ROUTES, generate
from tests.stress.variations import grouped, large, varied

FAMILIES = {"plain": generate, "varied": varied, "large": large, "grouped": grouped}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=500)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--route", choices=ROUTES, help="solve every problem this way")
    parser.add_argument("--family", choices=FAMILIES, default="plain", help="varied problems have rarer features")
    parser.add_argument("--time-limit", type=float, default=30.0, help="seconds of processor time for a problem")
    parser.add_argument("--quick", action="store_true", help="run 10 problems")
    options = parser.parse_args()

    counts, first = Counter(), options.first_seed
    for seed in tqdm(range(first, first + (10 if options.quick else options.problems)), disable=None):
        case = FAMILIES[options.family](seed, options.route)
        outcome = check(case, options.time_limit)
        counts[outcome.kind] += 1
        if not outcome.is_right:
            tqdm.write(f"seed {seed}: {outcome.kind} ({outcome.detail}) | {case}")
    for kind, count in counts.most_common():
        print(f"{count:6}  {kind}")
    return 0 if all(kind.startswith("right") for kind in counts) else 1


if __name__ == "__main__":
    sys.exit(main())
