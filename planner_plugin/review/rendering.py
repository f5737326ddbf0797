"""Rendering of a review as self-contained HTML, with the plan report's styles and charts."""

from pathlib import Path

from jinja2 import PackageLoader

from planner_plugin.report.formatting import Axis, GainFormatter
from planner_plugin.report.rendering import create_environment, write_page
from planner_plugin.report.summary import Verdict
from planner_plugin.review import summary
from planner_plugin.review.results import Review

GAIN_DECIMALS = 3  # As in the terminal.


def write_review_report(review: Review, path: str | Path) -> None:
    """Write a page with predicted against observed gains, dropout, balance and drift.

    Args:
        review: The result of `review`.
        path: Output file, replaced atomically.
    """
    gains = [review.predicted, review.observed]
    gains += [gain for row in review.subgroups for gain in (row.predicted, row.observed)]
    environment = create_environment()
    environment.globals.update(
        classify_gain=Verdict.from_gain, gain_formatter=GainFormatter(GAIN_DECIMALS)
    )
    template = PackageLoader("planner_plugin.review").load(
        environment, "review.html", environment.make_globals(None)
    )
    write_page(template.render(review=review, summary=summary, axis=Axis.from_gains(gains)), path)
