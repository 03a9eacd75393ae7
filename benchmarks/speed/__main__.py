"""Time cvxrobust beside its peers, and give the objective gap beside each time."""

import argparse
from dataclasses import replace

import pandas as pd

from benchmarks.speed import cases, report
from benchmarks.speed.contest import US, Contest
from benchmarks.speed.verdict import judge


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one cold run of small cases, to see that all works")
    parser.add_argument(
        "--only",
        nargs="+",
        action="extend",
        metavar="SUBSTRING",
        help="run the cases whose 'group | job | data | size |' holds any of these",
    )
    parser.add_argument("--no-peers", action="store_true", help="time cvxrobust alone")
    parser.add_argument("--write", action="store_true", help="update results.csv, docs/benchmarks.md and its plot")
    return parser


def _name(case: cases.Case) -> str:
    return " | ".join(case.labels.values()) + " |"


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    if options.write and (options.quick or options.no_peers):
        parser.error("--write takes only full-size runs with their peers")
    chosen = [case for case in cases.catalogue() if any(part in _name(case) for part in options.only or [""])]
    if not chosen:
        parser.error("--only matches no case")
    if options.quick:
        print("These times include imports and compilation, and compare nothing.")
    contest, tables = Contest(repeat=not options.quick), []
    for case in cases.quick(chosen) if options.quick else chosen:
        tables.append(rows := contest.run(replace(case, peers={}) if options.no_peers else case))
        cells = [text if "gap" in name else f"{name} {text}" for name, text in judge(rows).cells.items() if text]
        print(_name(case), " | ".join(cells[3:]), flush=True)
        for side in rows[rows["note"] != ""].itertuples():
            print(f"    {side.side} {side.note}", flush=True)
    rows = pd.concat(tables)
    if options.write:
        report.write(rows)
    # On hard data a peer's failure is a result; on the quick run's, it is a broken adapter.
    if ((rows["status"] == "failed") & (options.quick | (rows["side"] == US))).any():
        raise SystemExit("Some runs failed.")


if __name__ == "__main__":
    main()
