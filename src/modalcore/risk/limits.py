"""Limits on sample counts, beyond which a call is refused before it starts."""

from modalcore._core.validation import validate_int

MAX_RISK_SAMPLES = 10**10
"""Samples in one estimate of a risk. Its relative standard error is then about 1e-5."""
MAX_LOCAL_RANKING_SAMPLES = 10**11
"""Samples of all the layouts in a ranking that runs without an executor."""
MAX_TRAINING_SAMPLES = 10**7
"""Samples on which a rule is trained."""
_MIN_RISK_SAMPLES = 100
_MIN_TRAINING_SAMPLES = 500


def validate_risk_sample_count(n_samples: int) -> int:
    """Return `n_samples` as an integer, if it is within the limits of a risk estimate."""
    return validate_int("n_samples", n_samples, minimum=_MIN_RISK_SAMPLES, maximum=MAX_RISK_SAMPLES)


def validate_training_sample_count(n_samples: int) -> int:
    """Return `n_samples` as an integer, if it is within the limits of a training set."""
    return validate_int("n_samples", n_samples, minimum=_MIN_TRAINING_SAMPLES, maximum=MAX_TRAINING_SAMPLES)
