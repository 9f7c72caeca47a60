import pytest

import modalcore as mc
from modalcore.workflows.reconstruction import run_plate_demo


@pytest.mark.slow
def test_demo_plate_writes_report_and_equals_workflow(cli, tmp_path):
    result = cli(
        "demo", "plate", "--out", tmp_path / "plate", "--snapshots", "1500", "--trees", "5", "--json"
    ).json
    errors = {(row["method"], row["noise_mm"]): row["field_error"] for row in result["methods"]}
    assert errors["bayes", 0.02] < 1.5 * result["hindsight_error"] < errors["regression, as published", 0.02]
    assert {"field", "history_C", "mode_map", "scores"} <= {
        path.stem for path in (tmp_path / "plate").glob("*.png")
    }
    assert "simulated" in (tmp_path / "plate" / "report.html").read_text()
    assert mc.load(tmp_path / "plate" / "plate.mcz").predict([0.0] * 7).shape == (3321,)

    expected = run_plate_demo(tmp_path / "plate", n_snapshots=1500, n_trees=5)
    assert (result["kept_share"], result["hindsight_error"]) == (
        expected.kept_share,
        expected.hindsight_error,
    )
    assert errors == {(row["method"], row["noise_mm"]): row["field_error"] for row in expected.methods}
