"""The report: one HTML file with everything inside it, and its figures and tables as separate files."""

import base64
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from matheval_ray.errors import InputError
from matheval_ray.reporting.export import writing
from matheval_ray.reporting.figures import draw_figures
from matheval_ray.reporting.samples import audit
from matheval_ray.reporting.tables import Table, comparison_tables, overview, score_tables
from matheval_ray.scoring.comparison import compare_runs
from matheval_ray.scoring.scored import Scored
from matheval_ray.scoring.summary import summarise

log = logging.getLogger(__name__)

FIGURE_FORMATS = ("pdf", "svg", "png")
TABLE_FORMATS = ("csv", "md")


def _every_figure(scores: Sequence[dict[str, Any]]) -> Table:
    """For other tools to read: one figure a row, as fractions."""
    rows = [
        [
            score["run"],
            name,
            k,
            *("" if x is None else f"{x:.6g}" for x in (f["value"], f["low"], f["high"], dataset["truncation_rate"])),
        ]
        for score in scores
        for name, dataset in score["datasets"].items()
        for k, f in dataset["strict"]["pass_at_k"].items()
    ]
    return Table("pass@k", ["run", "dataset", "k", "pass_at_k", "low", "high", "truncated"], rows)


def write_report(
    runs: Sequence[Scored], out: Path, limit: int | None, ks: Sequence[int], formats: Sequence[str]
) -> list[Path]:
    """Files in the other `formats` go beside `out`, named after it."""
    scores = [summarise(scored, limit, ks, soft=True, by=(), brief=True) for scored in runs]
    if len({score["run"] for score in scores}) < len(scores):
        scores = [score | {"run": "/".join(score["path"].split("/")[-2:])} for score in scores]
    differences = {}
    for number, scored in enumerate(runs[1:], 1):
        try:
            differences[number] = compare_runs([runs[0], scored], limit, ks)
        except InputError as error:
            log.warning("No paired difference is drawn. %s", error)
    figures, summary = draw_figures(runs, scores, differences), overview(scores)
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True)
    page = templates.get_template("page.html").render(
        parser=scores[0]["parser"],
        overview=summary,
        figures=[(drawn, base64.b64encode(drawn.render("svg")).decode()) for drawn in figures],
        runs=[
            {
                "name": score["run"],
                "model": score["model"],
                "tables": [
                    *score_tables(score),
                    *(comparison_tables(differences[number]) if number in differences else ()),
                ],
                "audit": audit(scored),
            }
            for number, (scored, score) in enumerate(zip(runs, scores, strict=True))
        ],
    )
    files = {out: page.encode()}
    for format_ in formats:
        if format_ in FIGURE_FORMATS:
            files |= {out.with_name(f"{out.stem}-{drawn.name}.{format_}"): drawn.render(format_) for drawn in figures}
        else:
            for name, table in (("checkpoints", summary), ("pass_at_k", _every_figure(scores))):
                files[out.with_name(f"{out.stem}-{name}.{format_}")] = (
                    table.to_csv() if format_ == "csv" else table.to_markdown()
                ).encode()
    for path, data in files.items():
        with writing(path) as draft:
            draft.write_bytes(data)
    return list(files)
