"""The report's figures: one panel for each dataset, one colour for each run."""

import io
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, NullFormatter

from matheval_ray.scoring.scored import Scored
from matheval_ray.stats.evidence import Floats, Ints, first

STYLE: Any = {
    "text.parse_math": False,
    "font.size": 9,
    "pdf.fonttype": 42,
    "svg.hashsalt": "matheval",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
}
_COLOURS = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
)  # Okabe and Ito's, safe for colour blindness
PANELS_ACROSS = 3

Draw = Callable[[Axes, int, str, Any], None]


class Drawn(NamedTuple):
    name: str
    title: str
    caption: str
    figure: Figure

    def render(self, format_: str) -> bytes:
        buffer = io.BytesIO()
        with matplotlib.rc_context(STYLE):
            self.figure.savefig(buffer, format=format_, dpi=200)
        return buffer.getvalue()


def _log_axis(axes: Axes) -> None:
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())


def _band(axes: Axes, curve: dict[str, Any], colour: Any, crowd: int) -> None:
    ks = [int(k) for k in curve]
    low, high = ([100 * figure[end] for figure in curve.values()] for end in ("low", "high"))
    values = [math.nan if figure["value"] is None else 100 * figure["value"] for figure in curve.values()]
    axes.plot(ks, values, color=colour, marker="o", markersize=3, clip_on=False)
    if len(ks) > 1:
        axes.fill_between(ks, low, high, color=colour, alpha=0.25 / math.sqrt(crowd + 1), linewidth=0)
    else:
        axes.vlines(ks, low, high, color=colour)
    _log_axis(axes)


def _lengths(scored: Scored, rows: Ints, only_correct: bool) -> tuple[Floats, Floats]:
    """For lengths on a log grid, the share of samples that are no longer and, if asked, correct."""
    n, tokens = scored.evidence.of(rows).n, scored.run.index.tokens[rows]
    used = first(n, tokens.shape[1]) & (tokens >= 0)
    weights = np.broadcast_to((1 / n / len(rows))[:, None], tokens.shape)
    if only_correct:
        weights = weights * scored.verdicts.correct()[rows]
    if not used.any():
        return np.zeros(0), np.zeros(0)
    lengths = tokens[used]
    grid = np.unique(np.geomspace(max(1, lengths.min()), max(1, lengths.max()), 200).round())
    return grid, 100 * np.bincount(np.searchsorted(grid, lengths), weights[used], len(grid)).cumsum()


def draw_figures(
    runs: Sequence[Scored], scores: Sequence[dict[str, Any]], differences: dict[int, dict[str, Any]]
) -> list[Drawn]:
    """`differences` holds, by position, each run's comparison with the first."""
    datasets = list(dict.fromkeys(name for scored in runs for name in scored.run.datasets))
    many = matplotlib.colormaps["viridis"](np.linspace(0, 0.9, len(runs)))
    colours = _COLOURS if len(runs) <= len(_COLOURS) else many

    def panels(draw: Draw, x: str, y: str, members: Sequence[int], names: Sequence[str] = datasets) -> Figure:
        across = min(PANELS_ACROSS, len(names))
        down = math.ceil(len(names) / across)
        figure = Figure((2 + 3.6 * across + (across == 1), max(3.2 * down, 0.2 * len(members))), layout="constrained")
        for place, name in enumerate(names, 1):
            axes = figure.add_subplot(down, across, place, title=name, xlabel=x, ylabel=y)
            for number in members:
                draw(axes, number, name, colours[number])
        handles = [Line2D([], [], color=colours[number]) for number in members]
        figure.legend(
            handles, [f" {scores[number]['run'][-40:]}" for number in members], loc="outside right upper", frameon=False
        )
        return figure

    def on_rows(draw: Callable[[Axes, Scored, Ints, Any], None]) -> Draw:
        return lambda axes, number, name, colour: (
            draw(axes, runs[number], rows, colour)
            if (rows := runs[number].run.datasets.get(name)) is not None
            else None
        )

    def curve(axes: Axes, number: int, name: str, colour: Any) -> None:
        if dataset := scores[number]["datasets"].get(name):
            _band(axes, dataset["strict"]["pass_at_k"], colour, len(runs))
            axes.set_ylim(0, 100)

    def difference(axes: Axes, number: int, name: str, colour: Any) -> None:
        axes.axhline(0, color="black", linewidth=0.6)
        _band(
            axes,
            {k: f["difference"] for k, f in differences[number]["datasets"][name]["pass_at_k"].items()},
            colour,
            len(runs),
        )

    def rates(axes: Axes, scored: Scored, rows: Ints, colour: Any) -> None:
        tally = scored.tally(rows)
        axes.stairs(
            100 * np.sort(tally.c / tally.n)[::-1], np.arange(len(rows) + 1), baseline=None, color=colour, linewidth=1.5
        )
        axes.set_ylim(-2, 102)

    def lengths(only_correct: bool) -> Draw:
        def draw(axes: Axes, scored: Scored, rows: Ints, colour: Any) -> None:
            grid, shares = _lengths(scored, rows, only_correct)
            if len(grid):
                axes.plot(grid, shares, color=colour, drawstyle="steps-post", marker="o" if len(grid) == 1 else None)
                _log_axis(axes)

        return on_rows(draw)

    everyone = range(len(runs))
    with matplotlib.rc_context(STYLE):
        drawn = [
            Drawn(
                "pass_at_k",
                "pass@k",
                "Strict verdicts. Bands are 95% intervals over problems.",
                panels(curve, "k", "pass@k (%)", everyone),
            )
        ]
        if differences:
            figure = panels(
                difference, "k", "difference in pass@k (points)", list(differences), list(runs[0].run.datasets)
            )
            drawn.append(
                Drawn(
                    "differences",
                    "Paired differences",
                    f"Each run minus {scores[0]['run']}, problem by problem, with 95% intervals.",
                    figure,
                )
            )
        figure = panels(on_rows(rates), "problems, from easiest to hardest", "samples correct (%)", everyone)
        drawn.append(
            Drawn(
                "success_rates",
                "Success rate of each problem",
                "Each run's problems are sorted by its own rates.",
                figure,
            )
        )
        if any((scored.run.index.tokens >= 0).any() for scored in runs):
            figure = panels(lengths(False), "output tokens", "samples at most this long (%)", everyone)
            drawn.append(
                Drawn(
                    "lengths", "Lengths", "Each problem has the same weight. A jump at the right is truncation.", figure
                )
            )
            figure = panels(lengths(True), "token budget", "accuracy (%)", everyone)
            drawn.append(
                Drawn(
                    "budget",
                    "Accuracy against token budget",
                    "A sample counts if it is correct and ended within the budget.",
                    figure,
                )
            )
    return drawn
