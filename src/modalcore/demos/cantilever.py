"""The cantilever case study, from simulated damage to the ranking of every sensor layout."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from modalcore._core.progress import StageReporter, report_stage
from modalcore._core.threads import Progress
from modalcore.io import example_study, read_study, write_table
from modalcore.report.risk import RULE_HEADER, bind_plot, build_layout_columns, build_rule_rows, layout_report
from modalcore.risk import (
    FeatureRanking,
    FeatureSelection,
    LayoutRanking,
    ModelError,
    Risk,
    Samples,
    Study,
    rank_features,
)
from modalcore.risk.classifiers import map_fits
from modalcore.risk.limits import validate_risk_sample_count
from modalcore.risk.rules import LEARNED_METHODS

_MAX_RANKING_SAMPLES = 20_000
_MAX_SELECTION_SAMPLES = 50_000
_MAX_TRAINING_SAMPLES = 40_000
_MAX_COMPARISON_SAMPLES = 200_000
# The features from which the published case study's rules learn.
_PUBLISHED_FEATURES = ("omega_1", "omega_2", "omega_3", "omega_4", "flexibility")
_MAP_RULE_LABEL = "exact, MAP"


@dataclass(frozen=True, eq=False, repr=False)
class CantileverDemoResult:
    """The results of the cantilever case study. All of them come from simulated measurements.

    Attributes
    ----------
    study : Study
        The beam with fixed noise, on which features and rules are compared.
    samples : Samples
        Its simulated measurements.
    feature_ranking : FeatureRanking
        The score of each feature under each method.
    feature_selection : FeatureSelection
        The features chosen by Bayes risk.
    rule_risks : mapping of str to Risk
        The risk of each decision rule, all on the same samples.
    four_sensor_risks : mapping of str to Risk
        The risk of the "bayes" and "map" rules with all four sensors, on all samples.
    layout_study : Study
        The beam with noise by observability, on which layouts are ranked.
    layout_ranking : LayoutRanking
        All 16 layouts.
    settings : mapping of str to object
        The sample counts and the seed, as the report lists them.
    """

    study: Study
    samples: Samples
    feature_ranking: FeatureRanking
    feature_selection: FeatureSelection
    rule_risks: Mapping[str, Risk]
    four_sensor_risks: Mapping[str, Risk]
    layout_study: Study
    layout_ranking: LayoutRanking
    settings: Mapping[str, Any]

    def __repr__(self) -> str:
        return (
            f"CantileverDemoResult(Bayes risk {self.four_sensor_risks['bayes'].value:.3f}, "
            f"best layout {self.layout_ranking.best.sensors})"
        )


def run_cantilever_study(n_samples: int, seed: int, stages: StageReporter | None) -> CantileverDemoResult:
    """Run the five steps of the case study."""
    n_samples = validate_risk_sample_count(n_samples)
    n_ranking = min(n_samples, _MAX_RANKING_SAMPLES)
    n_selection = min(n_samples, _MAX_SELECTION_SAMPLES)
    n_training = min(n_samples, _MAX_TRAINING_SAMPLES)
    n_comparison = min(n_samples, _MAX_COMPARISON_SAMPLES)
    with report_stage(stages, "Tabulating the damaged modes") as progress:
        study = read_study(example_study("cantilever"), progress=progress)
        layout_study = read_study(example_study("cantilever-layouts"))
    description = f"Steps 1 and 2: simulating {n_samples:,} measurements and their features"
    with report_stage(stages, description) as progress:
        samples = study.sample(n_samples, seed=seed, progress=progress)
    with report_stage(stages, f"Step 3: ranking features, on {n_ranking:,} of them") as progress:
        feature_ranking = rank_features(samples, n_samples=n_ranking, seed=seed, progress=progress)
    with report_stage(stages, "Step 3: selecting features by Bayes risk") as progress:
        feature_selection = study.select_features(n_samples=n_selection, seed=seed, progress=progress)
    description = f"Step 4: training rules on {n_training:,} and testing them on {n_comparison:,}"
    with report_stage(stages, description) as progress:
        rule_risks = _compare_rules(study, n_training, n_comparison, seed, progress)
    with report_stage(stages, f"Step 5: Bayes risk of all 16 layouts, on {n_samples:,} each") as progress:
        four_sensor_risks = {
            "bayes": study.bayes_risk(None, rule="bayes", n_samples=n_samples, seed=seed),
            "map": study.bayes_risk(None, rule="map", n_samples=n_samples, seed=seed),
        }
        layout_ranking = layout_study.rank_layouts(n_samples=n_samples, seed=seed, progress=progress)
    return CantileverDemoResult(
        study=study,
        samples=samples,
        feature_ranking=feature_ranking,
        feature_selection=feature_selection,
        rule_risks=rule_risks,
        four_sensor_risks=four_sensor_risks,
        layout_study=layout_study,
        layout_ranking=layout_ranking,
        settings={
            "Samples, and samples for each layout": n_samples,
            "Of those, for the rankings other than ANOVA": n_ranking,
            "Samples for feature selection": n_selection,
            "Samples to train each rule": n_training,
            "Samples to compare the rules": n_comparison,
            "Features of the learned rules": _PUBLISHED_FEATURES,
            "Seed": str(seed),
        },
    )


def _compare_rules(
    study: Study, n_training: int, n_comparison: int, seed: int, progress: Progress | None
) -> dict[str, Risk]:
    study = study.replace(model_error=ModelError(0, 0, 0, 0))  # as in the published case

    def estimate_risk(method: Any) -> Risk:
        rule = method
        if method in LEARNED_METHODS:
            rule = study.fit_rule(method, features=_PUBLISHED_FEATURES, n_samples=n_training, seed=seed)
        return study.bayes_risk(None, rule=rule, n_samples=n_comparison, seed=seed)

    risks = map_fits(estimate_risk, ("bayes", "map", *LEARNED_METHODS), progress=progress)
    return dict(zip(("exact", _MAP_RULE_LABEL, *LEARNED_METHODS), risks, strict=True))


def describe_four_sensor_risks(result: CantileverDemoResult) -> str:
    """Return the case study's headline figures as a sentence."""
    bayes_risk = result.four_sensor_risks["bayes"]
    map_risk = result.four_sensor_risks["map"]
    return (
        f"With all four sensors and fixed noise, the Bayes risk is {bayes_risk.value:.3f} ± "
        f"{bayes_risk.std_error:.3f} by least expected cost, and {map_risk.value:.2f} ± "
        f"{map_risk.std_error:.2f} by the most probable state (MAP)."
    )


def write_cantilever_outputs(result: CantileverDemoResult, output_directory: Path) -> None:
    """Write the report, its plots as PNG files, and the tables of layouts and features."""
    from modalcore.report import risk_plots as plots
    from modalcore.report import save_plot

    # The MAP rule has the exact rule's ROC curve.
    roc_risks = {name: risk for name, risk in result.rule_risks.items() if name != _MAP_RULE_LABEL}
    figures = {
        "omega": (
            bind_plot(plots.plot_feature_histogram, result.samples, "omega_3"),
            "Steps 1 and 2: the third frequency, in rad/s.",
        ),
        "tmac": (
            bind_plot(plots.plot_feature_histogram, result.samples, "tmac"),
            "Steps 1 and 2: the mean MAC.",
        ),
        "feature-ranking": (
            bind_plot(plots.plot_feature_ranking, result.feature_ranking),
            "Step 3: each feature's rank under each method. A dash is no better than the dummy.",
        ),
        "feature-selection": (
            bind_plot(plots.plot_feature_selection, result.feature_selection),
            "Step 3: a logistic rule's Bayes risk as features are added. The star is chosen.",
        ),
        "rules": (
            bind_plot(plots.plot_rule_risks, result.rule_risks),
            "Step 4: the Bayes risk of each rule.",
        ),
        "roc": (bind_plot(plots.plot_risk_roc, roc_risks), "Step 4: detection against false alarms."),
    }
    ranking = result.layout_ranking
    report = layout_report(
        result.layout_study, ranking, inputs={"Data": "simulated"}, settings=result.settings
    )
    report.heading("Features and decision rules")
    report.text(describe_four_sensor_risks(result))
    for name, (draw, caption) in figures.items():
        (output_directory / f"{name}.png").write_bytes(report.plot(draw, caption))
    report.table(RULE_HEADER, build_rule_rows(result.rule_risks), "Decision rules, all on the same samples")
    report.save(output_directory / "report.html")
    save_plot(output_directory / "layouts.png", bind_plot(plots.plot_layout_ranking, ranking))
    save_plot(output_directory / "frequencies.png", bind_plot(plots.plot_frequency_loss, result.study))
    write_table(output_directory / "layouts.csv", build_layout_columns(result.layout_study, ranking))
    feature_scores = {"feature": list(result.feature_ranking.names), **result.feature_ranking.scores}
    write_table(output_directory / "features.csv", feature_scores)
