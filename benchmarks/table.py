"""The rows that the benchmarks print."""

from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    gigabytes: float


HEADER = "| Work | Ours | Beside | Ratio | Target | Met | Ratio in float32 |\n" + "|---" * 7 + "|"


def faster(
    work: str,
    ours: Cost,
    peer: Cost,
    target: float | None,
    exact: Cost | None = None,
    memory: float | None = None,
) -> str:
    """The ratio is how many times as fast as `peer` ours is. `exact` is ours in float32."""
    ratio = peer.seconds / ours.seconds
    verdict = ["", ""] if target is None else [f"{target:g}x", _yes(ratio >= target)]
    if memory is not None:
        share = ours.gigabytes / peer.gigabytes
        verdict = [
            f"{verdict[0]}; {memory:.0%} of the memory",
            f"{verdict[1]}; {_yes(share <= memory)}, {share:.0%}",
        ]
    in_float32 = f"{peer.seconds / exact.seconds:.1f}x" if exact else ""
    return _row(work, _text(ours), _text(peer), f"{ratio:.1f}x", *verdict, in_float32)


def dearer(work: str, ours: Cost, base: Cost, most: float | None) -> str:
    """The ratio is what ours costs, as a share of `base`."""
    ratio = ours.seconds / base.seconds
    verdict = ["", ""] if most is None else [f"at most {most:.0%}", _yes(ratio <= most)]
    return _row(work, _text(ours), _text(base), f"{ratio:.1%}", *verdict, "")


def within(work: str, ours: Cost, seconds: float | None = None) -> str:
    verdict = ["", ""] if seconds is None else [f"{seconds:g} s", _yes(ours.seconds <= seconds)]
    return _row(work, _text(ours), "", "", *verdict, "")


def _text(cost: Cost) -> str:
    return f"{cost.seconds:.3g} s" + (f", {cost.gigabytes:.1f} GB" if cost.gigabytes else "")


def _yes(is_met: bool) -> str:
    return "yes" if is_met else "**no**"


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"
