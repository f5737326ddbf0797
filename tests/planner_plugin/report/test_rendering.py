import html
import json
import os
import re
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from planner_plugin.findings import (
    NO_CHANGE,
    Choice,
    Findings,
    Gain,
    PolicySummary,
    Subgroup,
    Trait,
)
from planner_plugin.report import render_notebook_html, write_report
from planner_plugin.report.summary import format_recommendation

POSITIVE_GAIN = Gain(gain=0.12, low=0.05, high=0.19)
INCONCLUSIVE_GAIN = Gain(gain=0.04, low=-0.03, high=0.11)
NEAR_ZERO_GAIN = Gain(gain=-0.01, low=-0.08, high=0.06)
NEGATIVE_GAIN = Gain(gain=-0.2, low=-0.3, high=-0.1)
MARKUP_NAME = '</style></svg><img src=x onerror="alert(1)">{{ 7*7 }}\u202e' + "W" * 80


def make_findings(
    choices,
    plan=POSITIVE_GAIN,
    *,
    over_single=INCONCLUSIVE_GAIN,
    candidate_gains=None,
    subgroup_gain=None,
    name="K",
):
    """Build findings in which subgroup i is assigned `choices[i]` and has 100 (i + 1) students."""
    gains = {"logged": NO_CHANGE} | (
        candidate_gains or {"hints": plan, "examples": INCONCLUSIVE_GAIN}
    )
    trait = Trait(feature=f"{name}_hints", mean=7.25, overall=3.0, deviations=1.5)
    subgroups = [
        Subgroup(
            name=f"{name}{index + 1}",
            description="many hints, many errors",
            students=100 * (index + 1),
            mean_return=0.01,
            traits=(trait,),
            gains=gains,
            policy=policy,
            stability=0.9,
            **dict(subgroup_gain or gains[policy]),
        )
        for index, policy in enumerate(choices)
    ]
    policy_summary = PolicySummary(
        kind="rule",
        sha256="b" * 64,
        action_mix={"WE": 0.75, name: 0.25},
        coverage=0.8,
        effective_decisions=400,
    )
    return Findings(
        plan=plan,
        best_single=Choice(policy=choices[0], **dict(gains[choices[0]])),
        over_single=over_single,
        subgroups=subgroups,
        baseline="logged",
        method="auto",
        estimator="auto",
        gamma=1,
        seed=0,
        students=sum(subgroup.students for subgroup in subgroups),
        decisions=12_000,
        mean_return=0.02,
        without_outcome=3,
        policies=dict.fromkeys(gains, policy_summary),
        notes=(f"The feature {name} has gaps.",),
        assumptions=("Next year's students are like last year's.",),
        sources={f"{name}.csv": "c" * 64},
    )


CASES = {
    "clear": make_findings(["hints", "examples", "logged"]),
    "unproven": make_findings(["hints"], INCONCLUSIVE_GAIN),
    "baseline": make_findings(
        ["logged"],
        NO_CHANGE,
        candidate_gains={"a": NEGATIVE_GAIN, "b": Gain(), "c": NEAR_ZERO_GAIN, "d": NO_CHANGE},
    ),
    "baseline only": make_findings(["logged"], NO_CHANGE, candidate_gains={"logged": NO_CHANGE}),
    "unknown": make_findings(["hints", "logged"], Gain(), over_single=Gain()),
    "no interval": make_findings(["hints", "logged"], Gain(gain=0.3), over_single=Gain(gain=0.1)),
    "twelve subgroups": make_findings(["hints", "examples", "logged"] * 4),
    "markup": make_findings(
        [MARKUP_NAME, "logged"], candidate_gains={MARKUP_NAME: POSITIVE_GAIN}, name=MARKUP_NAME
    ),
}


def join_recommendation(findings):
    return " ".join(format_recommendation(findings))


def render_page(findings, output_directory):
    write_report(
        SimpleNamespace(findings=findings, sha256="a" * 64), output_directory / "report.html"
    )
    return (output_directory / "report.html").read_text(encoding="utf-8")


def test_format_recommendation_states_assignments_and_intervals():
    text = join_recommendation(CASES["clear"])
    assert "50% of students keep the tutor's present teaching (“logged”): K3" in text
    assert "33% of students get “examples”: K2 (many hints, many errors)" in text
    assert "+0.12 (95% interval +0.05 to +0.19)" in text
    assert "Personalising may beat one policy for all, but that is not proven" in text


@pytest.mark.parametrize(
    ("plan", "expected_phrase"),
    [
        (POSITIVE_GAIN, "support"),
        (INCONCLUSIVE_GAIN, "do not prove"),
        (Gain(gain=0.1, low=0, high=0.2), "do not prove"),
        (NEAR_ZERO_GAIN, "no gain"),
        (NEGATIVE_GAIN, "against"),
        (Gain(), "cannot tell"),
        (Gain(gain=0.3), "cannot tell"),
    ],
)
def test_format_recommendation_headline_matches_interval(plan, expected_phrase):
    lines = format_recommendation(make_findings(["hints"], plan))
    assert expected_phrase in lines[0]
    assert ("support" in " ".join(lines)) == (plan is POSITIVE_GAIN)


def test_format_recommendation_distinguishes_worse_from_unidentified_candidates():
    text = join_recommendation(CASES["baseline"])
    assert text.startswith("Keep the tutor's present teaching")
    assert "“a” would clearly do worse: −0.20 (95% interval −0.30 to −0.10)." in text
    assert "cannot tell how students would do under “b”." in text
    assert "“c” could do better or worse: −0.01 (95% interval −0.08 to +0.06)." in text
    assert "“d” would make no difference." in text


def test_format_recommendation_warns_of_subgroup_loss():
    text = join_recommendation(
        make_findings(["hints", "logged"], POSITIVE_GAIN, subgroup_gain=NEGATIVE_GAIN)
    )
    assert "K1 is expected to do worse" in text
    assert "K2 is expected" not in text


@pytest.mark.parametrize("case", CASES)
def test_write_report_is_complete_and_self_contained(case, tmp_path):
    text = render_page(CASES[case], tmp_path)
    unescaped = html.unescape(text)
    for sentence in [
        *format_recommendation(CASES[case]),
        *CASES[case].notes,
        *CASES[case].assumptions,
    ]:
        assert sentence.replace("\u202e", "\ufffd") in unescaped
    assert all(letter * 64 in text for letter in "abc")
    assert not re.search(r"<(script|img|link)|url\(|https?:|\bNone\b|\bnan\b", text)


def test_write_report_omits_profile_of_small_subgroup(tmp_path):
    findings = make_findings(["hints", "logged"])
    small_subgroups = tuple(
        group.model_copy(update={"students": 1}) for group in findings.subgroups
    )
    assert "7.25" in render_page(findings, tmp_path)
    assert "7.25" not in render_page(
        findings.model_copy(update={"subgroups": small_subgroups}), tmp_path
    )


def test_render_notebook_html_has_headline_and_scoped_css():
    fragment = render_notebook_html(SimpleNamespace(findings=CASES["clear"]))
    assert format_recommendation(CASES["clear"])[0] in fragment
    selectors = re.findall(r"^ *([^@/\n{]+) \{", fragment, re.M)
    assert selectors
    assert all(part.strip().startswith(".eduplanner") for s in selectors for part in s.split(","))


@pytest.fixture
def run_chromium(tmp_path):
    if not (executable := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on PATH")
    flags = [
        *("--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"),
        *("--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}"),
        *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
    ]
    return lambda *arguments: subprocess.check_output(
        [executable, *flags, *arguments], text=True, timeout=120
    )


# Each report is laid out in a frame of a given width, and measured from the page around it.
MEASUREMENT_SCRIPT = """<script>onload = () => {
  const getCenterX = (node) => { const box = node.getBoundingClientRect(); return box.x + box.width / 2 };
  document.body.textContent = JSON.stringify([...document.querySelectorAll("iframe")].map((frame) => {
    const page = frame.contentDocument, row = page.querySelector("#plan .chosen");
    const [dot, zero, line] = ["circle", ".zero-line", ".interval"].map((s) => row?.querySelector(s));
    return {
      overflow: page.documentElement.scrollWidth - frame.clientWidth,
      images: page.images.length,
      ratio: line && (getCenterX(dot) - getCenterX(zero)) / line.getBoundingClientRect().width,
    };
  }));
}</script>"""  # noqa: E501


def test_write_report_renders_to_scale_on_mobile_and_desktop(run_chromium, tmp_path):
    cases = [(findings, width) for findings in CASES.values() for width in (380, 1100)]
    frames = "".join(
        f'<iframe width={width} srcdoc="{html.escape(render_page(findings, tmp_path))}"></iframe>'
        for findings, width in cases
    )
    (tmp_path / "all.html").write_text(
        f"<meta charset=utf-8>{MEASUREMENT_SCRIPT}{frames}", encoding="utf-8"
    )

    dom = run_chromium("--dump-dom", (tmp_path / "all.html").as_uri())

    measurements = json.loads(re.search(r"<body>(.*)</body>", dom, re.S)[1])
    for (findings, _), measured in zip(cases, measurements, strict=True):
        assert measured["overflow"] <= 0
        assert measured["images"] == 0
        if (plan := findings.plan).low:
            assert measured["ratio"] == pytest.approx(plan.gain / (plan.high - plan.low), abs=0.03)


def test_write_report_prints_on_two_to_four_pages(run_chromium, tmp_path):
    render_page(CASES["clear"], tmp_path)
    run_chromium(f"--print-to-pdf={tmp_path / 'report.pdf'}", (tmp_path / "report.html").as_uri())
    assert 2 <= len(re.findall(rb"/Type /Page\b", (tmp_path / "report.pdf").read_bytes())) <= 4


def test_format_recommendation_credits_personalization_only_if_significant():
    proven = make_findings(["hints", "examples"], over_single=POSITIVE_GAIN)
    assert format_recommendation(proven)[0] == "The logs support this personalised plan."
    assert format_recommendation(CASES["clear"])[0] == "The logs support this plan."


def test_write_report_gives_a_chosen_policy_one_verdict(tmp_path):
    findings = make_findings(
        ["hints"],
        INCONCLUSIVE_GAIN,
        candidate_gains={"hints": POSITIVE_GAIN},
        subgroup_gain=INCONCLUSIVE_GAIN,
    )
    assert "clear gain" not in render_page(findings, tmp_path)


def test_format_recommendation_states_outcome_dropout_and_design():
    changes = {
        "outcome": "error_rate",
        "minimize": True,
        "extra_dropout": Gain(gain=0.05, low=0.01, high=0.09),
        "design": "44 classes were randomized.",
    }
    text = join_recommendation(CASES["clear"].model_copy(update=changes))
    assert "“error_rate”. Lower is better" in text and "44 classes were randomized." in text
    assert "raises dropout by +5.0 percentage points (95% interval +1.0 to +9.0)" in text


def test_format_recommendation_sizes_a_trial_only_for_an_unproven_gain():
    rejected = make_findings(["logged"], NO_CHANGE, candidate_gains={"a": INCONCLUSIVE_GAIN})
    unproven, rejected, clear = (
        join_recommendation(findings.model_copy(update={"trial_spread": 0.2}))
        for findings in (CASES["unproven"], rejected, CASES["clear"])
    )
    # 4 * (2.8 * 0.2 / 0.04)² = 784.
    assert "about 780 students, a random half of them under the plan" in unproven
    assert "about 780 students, a random half of them under “a”" in rejected
    assert "trial" not in clear
