import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.feature_selection import mutual_info_classif

import modalcore as mc
from modalcore.risk import rank_features

FEATURES = ["omega_1", "omega_2", "omega_3", "mac_1"]


@pytest.fixture(scope="module")
def study(build_table_study):
    """Damage changes the second frequency most, the third slightly, and no other feature."""
    return build_table_study([1, 2, 3], [1, 1.8, 2.8], [[1, 1, 0.4], [0.5, -1, 1]])


@pytest.mark.filterwarnings("error")
def test_every_ranking_method_finds_informative_features(study):
    samples = study.sample(6000, seed=0)
    ranking = rank_features(samples, n_samples=3000)
    assert list(ranking.scores) == ["anova", "mutual_information", "l1", "l2", "forest", "permutation", "rfe"]
    assert ranking.names == (*samples.feature_names, "dummy")
    for method in ranking.scores:
        assert ranking.order(method)[:2] == ranking.above_dummy(method)[:2] == ["omega_2", "omega_3"], method
        assert "dummy" not in ranking.above_dummy(method)
    column = samples.features[:, 1]
    assert ranking.scores["anova"][1] == pytest.approx(
        stats.f_oneway(column[samples.damaged], column[~samples.damaged])[0]
    )
    information = mutual_info_classif(samples.features[:3000, :3], samples.damaged[:3000], random_state=0)
    np.testing.assert_allclose(ranking.scores["mutual_information"][:3], information, atol=2e-4)
    assert (ranking.scores["l1"] == 0).any()


def test_ranking_omits_mac_for_single_sensor(study):
    ranking = rank_features(study.sample(500, seed=0, sensors=[0]))
    assert ranking.names == ("omega_1", "omega_2", "omega_3", "flexibility", "dummy")
    assert np.isfinite(list(ranking.scores.values())).all()


def test_ranking_omits_mac_of_unobservable_mode(build_table_study):
    study = build_table_study([1, 2], [0.8, 1.8], [[1, 0], [0.5, 0], [1, 1]])
    ranking = rank_features(study.sample(500, seed=0, sensors=[0, 1]))
    assert "mac_2" not in ranking.names
    assert ranking.order("anova")[0] == "omega_1"


def test_select_features_keeps_features_that_lower_risk(study):
    selection = study.select_features(features=FEATURES, n_samples=20_000)
    assert selection.features == ("omega_2", "omega_3")
    assert sorted(selection.order) == sorted(FEATURES)
    assert selection.risks[1].value == pytest.approx(study.bayes_risk(None, n_samples=20_000).value, rel=0.03)


def test_select_features_drops_high_cost_feature(study):
    selection = study.select_features(
        features=FEATURES[:3], feature_costs=pd.Series({"omega_3": 0, "omega_2": 30}), n_samples=5000
    )
    assert selection.features == ("omega_3",)
    with pytest.raises(mc.InputError, match="feature_costs"):
        study.select_features(feature_costs={"omega_9": 1})
