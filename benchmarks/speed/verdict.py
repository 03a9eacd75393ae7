"""Reading one case's rows: the ratio to the fastest peer, the goals, and their text."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

KEY = ["group", "job", "data", "size"]
MEMORY_GOAL, MEMORY_GOAL_SIZE = 1.5, "10000000x20"
WORTH_TIMING = 0.02  # seconds: "auto" has no goal where Clarabel takes less
NOT_ROBUST = "lstsq"


class Verdict(NamedTuple):
    """``cells`` is the text of a table's row, and ``ratio`` the fastest robust peer's time over ours."""

    cells: dict[str, str]
    ratio: float
    is_bad: bool


def _figure(value: float) -> str:
    return np.format_float_positional(value, precision=3, fractional=False, trim="-")


def _time(side: Any) -> str:
    if side.status not in ("ok", "over limit"):
        return side.status
    text = f"{_figure(side.seconds)} s" if side.seconds >= 1 else f"{_figure(1000 * side.seconds)} ms"
    return text if side.status == "ok" else f"> {text}"


def _time_and_gap(side: Any) -> str:
    if side.status != "ok":
        return _time(side)
    gap = "no gap" if np.isnan(side.gap) else f"{side.gap:.0e}" if side.gap >= 1e-15 else "0"
    return f"{_time(side)} ({gap}{'' if side.same_objective else ', own'})"


def _ratio(mine: Any, peer: Any) -> str:
    bound = "> " if peer.status == "over limit" else "< " if mine.status == "over limit" else ""
    return f"{bound}{_figure(peer.seconds / mine.seconds)}x"


def _goal(mine: Any, peer: Any) -> str:
    stated = f"{_figure(peer.goal)}x {peer.side}"
    if np.isnan(peer.seconds / mine.seconds):
        return f"{stated}: not measured"
    if mine.group == "auto" and peer.seconds <= WORTH_TIMING:
        return "none under 20 ms"
    if mine.status == "ok" and peer.seconds >= peer.goal * mine.seconds:
        return f"{stated}: met ({_ratio(mine, peer)})"
    return f"{stated}: {'MISSED' if peer.status == 'ok' else 'undecided'} ({_ratio(mine, peer)})"


def judge(rows: pd.DataFrame) -> Verdict:
    mine, *peers = rows.itertuples()
    cells = {name: getattr(mine, name) for name in KEY[1:]}
    goals, ratio = [_goal(mine, peer) for peer in peers if peer.goal > 0], np.nan
    rivals = [peer for peer in peers if peer.seconds / mine.seconds > 0 and peer.side != NOT_ROBUST]
    if mine.group == "scaling":
        if mine.size == MEMORY_GOAL_SIZE:
            goals.append(f"peak under {MEMORY_GOAL}x: {'met' if mine.memory < MEMORY_GOAL else 'MISSED'}")
        cells["time"] = _time(mine)
        cells["a row"] = f"{_figure(1e9 * mine.seconds / int(mine.size.split('x')[0]))} ns"
        cells["peak / data"] = f"{mine.memory:.2f}x"
    else:
        cells["ours (gap)"] = _time_and_gap(mine)
        cells["peers (gap)"] = "; ".join(f"{peer.side} {_time_and_gap(peer)}" for peer in peers)
        cells["ratio"] = ""
        if rivals:
            fastest = min(rivals, key=lambda peer: peer.seconds)
            ratio, cells["ratio"] = fastest.seconds / mine.seconds, _ratio(mine, fastest)
    cells["goal"] = "; ".join(goals)
    is_bad = mine.status != "ok" or ratio < 1 or "MISSED" in cells["goal"] or "undecided" in cells["goal"]
    return Verdict(cells, ratio, bool(is_bad))
