import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

from planner_plugin.review.attrition import compute_trimming_shift, estimate_bounded_gain
from planner_plugin.review.contrast import Arms, estimate_contrast, run_balance_test
from policies import Always, Uniform
from simulations.semester import simulate
from simulations.studies.power import Trial, compute_sample_size, simulate_power


def build_two_arms(treated, clusters=None):
    arm_masks, propensities = np.array([treated, ~treated]), np.where(treated, 0.5, 0.2)
    return Arms.from_masks(np.ones(len(treated), bool), arm_masks, propensities, clusters)


def test_estimate_contrast_matches_welch_interval_with_equal_weights():
    rng = np.random.default_rng(0)
    treated = np.arange(500) < 300
    outcomes = rng.normal(treated * 0.2, np.where(treated, 1, 1.5))
    observed = estimate_contrast(build_two_arms(treated), outcomes)
    welch = stats.ttest_ind(outcomes[treated], outcomes[~treated], equal_var=False)
    assert (observed.low, observed.high) == pytest.approx(welch.confidence_interval(), abs=1e-3)


@pytest.fixture(scope="module")
def potential_outcomes():
    """The returns of 4,000 simulated students under the uniform baseline and under CPS."""
    return [simulate(4000, policies=policy).returns() for policy in (Uniform(), Always("CPS"))]


@pytest.mark.parametrize("student_count", [140, 1000])
def test_estimate_contrast_has_nominal_coverage(potential_outcomes, student_count):
    baseline_returns, plan_returns = potential_outcomes
    rng, is_reassigned, is_covered = np.random.default_rng(0), np.arange(4000) % 5 > 0, []
    expected = np.mean(is_reassigned * (plan_returns - baseline_returns))
    for _ in range(1000):
        indices = rng.integers(4000, size=student_count)
        planned = np.where(is_reassigned[indices], "CPS", "expert")
        random_policies = rng.choice(["expert", "WE", "PS", "CPS"], student_count)
        assigned = np.where(rng.random(student_count) < 0.2, random_policies, planned)
        arms = Arms.from_masks(
            planned != "expert",
            np.array([assigned == planned, assigned == "expert"]),
            np.where(assigned == planned, 0.85, 0.05),
        )
        observed = estimate_contrast(
            arms, np.where(assigned == "CPS", plan_returns[indices], baseline_returns[indices])
        )
        if observed.gain is not None:
            is_covered.append(observed.low < expected < observed.high)
    assert 0.93 < np.mean(is_covered) < 0.98


def sample_clustered_trial(rng, cluster_count, randomizes_clusters=True):
    """Classes of 5 to 45 students, an intraclass correlation of 0.2, and a gain of 0.3."""
    clusters = np.repeat(np.arange(cluster_count), rng.integers(5, 46, cluster_count))
    units = clusters if randomizes_clusters else np.arange(len(clusters))
    treated = (rng.permutation(units.max() + 1) % 2 == 0)[units]
    noise = rng.normal(0, 0.5, cluster_count)[clusters] + rng.normal(size=len(clusters))
    return clusters, treated, 0.3 * treated + noise


@pytest.mark.parametrize("randomizes_clusters", [True, False])
@pytest.mark.parametrize("cluster_count", [20, 60])
def test_estimate_contrast_is_cluster_robust(cluster_count, randomizes_clusters):
    rng, is_covered, width_ratios = np.random.default_rng(0), [], []
    for index in range(500):
        clusters, treated, outcomes = sample_clustered_trial(
            rng, cluster_count, randomizes_clusters
        )
        observed = estimate_contrast(build_two_arms(treated, clusters), outcomes)
        is_covered.append(observed.low < 0.3 < observed.high)
        if index < 20:
            model = sm.OLS(outcomes, sm.add_constant(1.0 * treated))
            expected = model.fit(cov_type="cluster", cov_kwds={"groups": clusters}).conf_int()[1]
            width_ratios.append((observed.high - observed.low) / np.ptp(expected))
    assert np.mean(is_covered) >= 0.93
    assert 1 < np.mean(width_ratios) < 1.25


def test_run_balance_test_seldom_rejects_cluster_randomization():
    rng, p_values = np.random.default_rng(0), []
    for _ in range(100):
        clusters, treated, outcomes = sample_clustered_trial(rng, 30)
        observations = (outcomes - 0.3 * treated)[:, None]
        p_values.append(run_balance_test(build_two_arms(treated, clusters), observations, rng)[1])
    assert np.mean(np.less(p_values, 0.05)) < 0.1


def test_compute_trimming_shift_matches_hand_calculation():
    # Removing 0.3 of the weight leaves 1 and 2 with weights 0.5 and 0.2.
    shift = compute_trimming_shift(np.array([9.0, 1, 2]), np.array([0.2, 0.5, 0.3]), 0.3)
    assert shift == pytest.approx(2.9 - 0.9 / 0.7)


@pytest.mark.parametrize("extra_dropout", [0.1, 0.2])
def test_estimate_bounded_gain_claims_nothing_when_failing_students_leave(extra_dropout):
    rng, treated, claim_count = np.random.default_rng(0), np.arange(600) % 2 == 0, 0
    for _ in range(300):
        outcomes = rng.normal(size=600)
        has_failed = treated & (outcomes < stats.norm.ppf(extra_dropout))
        has_outcome = ~has_failed & (rng.random(600) > 0.1)
        claim_count += estimate_bounded_gain(build_two_arms(treated), outcomes, has_outcome).claimed
    assert claim_count / 300 <= 0.05


def test_compute_sample_size_scales_with_design_effect():
    probabilities = np.array([0.5, 0.5])
    independent = compute_sample_size(Trial(0.1, 1), probabilities, 0.8)
    clustered = compute_sample_size(Trial(0.1, 1, cluster_size=21, icc=0.1), probabilities, 0.8)
    assert clustered % 21 == 0
    assert clustered / independent == pytest.approx(1 + 20 * 0.1, rel=0.01)


def test_compute_sample_size_matches_cohen_table():
    # Half a standard deviation takes 64 students in each arm (Cohen's table of the t test).
    assert compute_sample_size(Trial(gain=0.5, spread=1), np.array([0.5, 0.5]), 0.8) == 128


@pytest.mark.slow
@pytest.mark.parametrize(("gain", "cluster_size", "icc"), [(0.1, 1, 0), (2, 1, 0), (0.15, 10, 0.2)])
def test_compute_sample_size_matches_simulated_power(potential_outcomes, gain, cluster_size, icc):
    trial = Trial(gain, 0.25, moved=0.6, dropout=0.1, cluster_size=cluster_size, icc=icc)
    probabilities, rng = trial.compute_arm_probabilities(0.2), np.random.default_rng(0)
    student_count = compute_sample_size(trial, probabilities, 0.8)
    power = simulate_power(
        trial, probabilities, student_count, potential_outcomes[0], semester_count=500, rng=rng
    )
    assert power == pytest.approx(0.8, abs=0.04)


def test_power_command_reports_sample_sizes_and_rejects_invalid_options(run_cli, plan, tmp_path):
    plan.save(tmp_path / "plan.zip")
    arguments = ["study", "power", "--gain=0.5", "--spread=1", "--plan", tmp_path / "plan.zip"]
    result = run_cli(*arguments, "--explore=1", "--out", tmp_path, "--json").json
    assert [design["students"] for design in result["designs"]] == [192, 128]
    assert (tmp_path / "power.json").exists()
    result = run_cli(*arguments, "--holdback=0.5", "--json").json
    assert [design["students"] for design in result["designs"]] == [128, 128]
    assert "--icc" in run_cli(*arguments, "--cluster-size=25", code=2).stderr
    assert "--holdback 1" in run_cli(*arguments, "--holdback=1", code=2).stderr
    assert "--gain" in run_cli(*arguments, "--gain=1e200", code=2).stderr
    assert "--explore 0" in run_cli(*arguments, "--explore=0", code=2).stderr
