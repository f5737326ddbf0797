"""Settings of a plan review."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReviewSettings:
    """Settings of the balance and drift checks.

    Attributes:
        significance_level: A check with a smaller p-value is reported as a finding. For feature
            drift, this is the familywise error rate.
        resample_batch_count: Number of batches in the bootstrap test of balance.
        resample_batch_size: Number of resamples in each batch.
        min_drift: A smaller shift of a feature mean, in standard deviations, is not reported even
            if it is significant.
        min_cohort_shift: Shift of a cohort's mean, in standard deviations of the training data,
            beyond which a change of units is suspected. Real cohorts rarely shift this far.
        min_cohort_size: Minimum number of non-missing values for that check.
    """

    significance_level: float = 0.05
    resample_batch_count: int = 10
    resample_batch_size: int = 100
    min_drift: float = 0.25
    min_cohort_shift: float = 1.5
    min_cohort_size: int = 10


SETTINGS = ReviewSettings()
