"""A picture of a run's losses, learning rate and validation scores."""

import json
from pathlib import Path

from matplotlib.figure import Figure


def plot_curves(folder: Path) -> None:
    """Draws `folder`/metrics.json into curves.png."""
    series: dict[str, dict[int, float]] = {}
    for line in (folder / "metrics.json").read_text().splitlines():
        values = json.loads(line)
        for name, value in values.items():
            series.setdefault(name, {})[values["iteration"] + 1] = value
    panels = {
        "Losses": [name for name in series if "loss" in name],
        "Learning rate": [name for name in series if name == "lr"],
        "Validation": [name for name in series if name.endswith("/AP")],
    }
    figure = Figure(figsize=(13, 4), layout="constrained")
    for axes, (title, names) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        for name in names:
            axes.plot(*zip(*sorted(series[name].items()), strict=True), marker=".", label=name)
        axes.set(title=title, xlabel="iteration")
        axes.grid(alpha=0.3)
        if names:
            axes.legend(fontsize="small")
    figure.savefig(folder / "curves.png", dpi=110)
