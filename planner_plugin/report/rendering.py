"""Rendering of the report as self-contained HTML. The templates draw charts as inline SVG."""

from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from planner_plugin.findings import Findings
from planner_plugin.report import rule_text, summary
from planner_plugin.report.formatting import (
    Axis,
    GainFormatter,
    format_number,
    format_percent,
    format_trait_means,
    list_candidate_gains,
)
from planner_plugin.stats.disclosure import MIN_CELL_SIZE
from policies.io.atomic import write_atomically

if TYPE_CHECKING:
    from jinja2 import Environment

EXTERNAL_POLICY_NOTE = "The tutor runs it, so the fingerprint does not cover how it behaves."
POLICY_KIND_DESCRIPTIONS = {
    "always": "Always takes the same action.",
    "uniform": "Picks an action at random.",
    "network": "A trained network, stored in the plan.",
    "onnx": "A trained model, stored in the plan.",
    "function": "A Python function, kept outside the plan.",
    "logged": f"Whatever wrote the logs. {EXTERNAL_POLICY_NOTE}",
    "columns": f"Known from columns of the logs. {EXTERNAL_POLICY_NOTE}",
}

# Unicode bidirectional controls in a name would reverse the numbers that follow it.
BIDI_CONTROL_REPLACEMENTS = dict.fromkeys(
    [*range(0x202A, 0x202F), *range(0x2066, 0x206A)], "\ufffd"
)


class ReportSource(Protocol):
    """The attributes of a plan that a report reads."""

    @property
    def findings(self) -> Findings:
        """The estimates and diagnostics to report."""

    @property
    def sha256(self) -> str:
        """The hash of the plan file."""


def write_report(plan: ReportSource, path: str | Path) -> None:
    r"""Write the report of a plan as a self-contained HTML file.

    Args:
        plan: A fitted or loaded plan.
        path: Output file, replaced atomically.

    Examples:
        >>> from tempfile import TemporaryDirectory
        >>> from planner_plugin import EduPlanner, read_logs
        >>> from policies import Always
        >>> rows = [f"{i},0,{'AB'[i % 2]},0.5,{i % 2 + i % 7 / 10},{i % 5}" for i in range(60)]
        >>> header = "student,step,action,propensity,reward,hints"
        >>> with TemporaryDirectory() as directory:
        ...     log_path, report_path = Path(directory, "log.csv"), Path(directory, "report.html")
        ...     _ = log_path.write_text("\n".join([header, *rows]))
        ...     plan = EduPlanner({"b": Always("B")}).fit(read_logs(log_path))
        ...     write_report(plan, report_path)
        ...     plan.sha256 in report_path.read_text(encoding="utf-8")
        True
    """
    write_page(render_template("report.html", plan.findings, sha256=plan.sha256), path)


def write_page(html: str, path: str | Path) -> None:
    """Write `html` to `path` atomically, with bidirectional controls replaced."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(html.translate(BIDI_CONTROL_REPLACEMENTS), encoding="utf-8")


def render_notebook_html(plan: ReportSource) -> str:
    """Render the opening section of the report for display in a notebook.

    Args:
        plan: A fitted or loaded plan.

    Returns:
        An HTML fragment whose CSS is scoped, so that it does not affect the rest of the notebook.
    """
    return render_template("notebook.html", plan.findings).translate(BIDI_CONTROL_REPLACEMENTS)


def create_environment() -> "Environment":
    """Create an autoescaping Jinja environment with the report's templates and filters."""
    # Imported lazily: policy selection does not need Jinja.
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("planner_plugin.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        number=format_number, percent=format_percent, integer="{:,.0f}".format
    )
    return environment


def render_template(template_name: str, findings: Findings, **context: object) -> str:
    """Render `template_name` from `findings` and the variables in `context`."""
    environment = create_environment()
    environment.globals.update(
        rule_text=rule_text.format_rule(findings),
        format_condition=rule_text.format_condition,
        cold_start_conditions=rule_text.list_cold_start_conditions(findings.rule),
        get_candidate_gains=summary.get_candidate_gains,
        groups_axis=Axis.from_gains(findings.protected_groups),
        findings=findings,
        recommendation=summary.format_recommendation(findings),
        subgroups_by_policy=summary.group_subgroups_by_policy(findings),
        keeps_baseline=summary.keeps_baseline(findings),
        baseline=summary.format_baseline(findings),
        classify_gain=summary.Verdict.from_gain,
        gain_formatter=GainFormatter.from_findings(findings),
        plan_axis=Axis.from_gains([findings.plan, findings.best_single, *findings.subgroups]),
        candidates_axis=Axis.from_gains(list_candidate_gains(findings)),
        format_trait_means=format_trait_means,
        policy_kind_descriptions=POLICY_KIND_DESCRIPTIONS,
        min_profile_student_count=MIN_CELL_SIZE,
    )
    return environment.get_template(template_name).render(context)
