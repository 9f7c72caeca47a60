import re
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import modalcore as mc
from modalcore.io import example_study, read_measured_modes, write_table
from modalcore.io.study_file import StudyFile
from modalcore.io.study_schema import SECTIONS

FRAME = """\
name = "Two springs"

[structure]
nodes = [[0, 0], [1, 0], [2, 0]]
elements = [[0, 1], [1, 2]]
supports = { 0 = "pinned", 1 = "roller", 2 = "roller" }
axial_stiffness = 100.0
node_mass = 1.0
n_modes = 2

[sensors]
nodes = [1, 2]
direction = "x"

[damage]
probability = 0.01
severity = [2, 3]
max_severity = 0.9

[noise]
model = "fixed"
frequency_cov = 0.02

[costs]
false_alarm = 50
missed = 10000
repair = 100
sensor = [1, 2]
"""
FAILURE = """\
failure = 1e5

[failure]
loads = { 2 = [1, 0] }
load_cov = 0.2
strength_cov = 0.1
axial_strength = 3
"""
COMMON_SECTIONS = FRAME[FRAME.index("[damage]") :]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("study")


@pytest.fixture(scope="module")
def read_text(directory):
    def write_and_read(text):
        (directory / "study.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return mc.read_study(directory / "study.toml")

    return write_and_read


def estimate_total_cost(study):
    return study.bayes_risk([0, 1], n_samples=2000).total


def test_a_frame_is_read(read_text):
    study = read_text(FRAME)
    np.testing.assert_allclose(study.surrogate.healthy_omega, 10 * (np.sqrt(5) + np.array([-1, 1])) / 2)
    assert (study.name, study.candidate_names) == ("Two springs", ("node1_x", "node2_x"))
    assert (study.prior.severity, study.surrogate.severity_range) == ((2, 3), (0, 0.9))
    assert study.bayes_risk([1], n_samples=100).sensor_cost == 2
    listed = read_text(
        FRAME.replace("[noise]", "scenarios = [[0], [0, 1]]\nscenario_weights = [3, 1]\n[noise]")
    )
    assert listed.scenarios.tolist() == [[False, False], [True, False], [True, True]]
    assert listed.distribution.scenario_probabilities.tolist() == [0, 0.75, 0.25]


@pytest.mark.parametrize(
    "transform",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "# Title\n\n" + text.replace("\n", "  \n\n\t"),
        str.upper,
        lambda text: text.replace("false_alarm", "False-Alarm").replace("n_modes = 2", "n_modes = 2.0"),
    ],
)
def test_other_spellings_give_the_same_study(read_text, transform):
    assert estimate_total_cost(read_text(transform(FRAME))) == estimate_total_cost(read_text(FRAME))


def test_the_digest_follows_the_values_and_not_the_comments(read_text):
    assert (
        read_text(FRAME).source
        == read_text("# A note\n" + FRAME).source
        != read_text(FRAME.replace("0.02", "0.03")).source
    )


def test_the_digest_is_the_one_that_released_databases_store():
    assert mc.read_study(example_study("cantilever")).source == (
        "cbef580e18d9d140dc7d8c552f00c279a93372080a4a23f57ca4d0b21627447d"
    )
    assert StudyFile(example_study("truss-bridge")).digest.hexdigest() == (
        "b296e279c43e75e124d0bbdabd4b6cbf6defcdef4d2f3b99dc1806af044864db"
    )


@pytest.mark.parametrize("file_format", ["inline", ".mtx", ".npz", ".npy", ".csv"])
def test_matrices_give_the_frames_study(read_text, directory, file_format):
    def write_matrix(name, matrix):
        path = directory / f"{name}{file_format}"
        writers = {
            ".mtx": lambda: scipy.io.mmwrite(path, scipy.sparse.coo_array(matrix)),
            ".npz": lambda: scipy.sparse.save_npz(path, scipy.sparse.csr_array(matrix)),
            ".npy": lambda: np.save(path, matrix),
            ".csv": lambda: np.savetxt(path, matrix, delimiter=";"),
        }
        if file_format == "inline":
            return matrix
        writers[file_format]()
        return f'"{path.name}"'

    zones = write_matrix("first", [[100, 0], [0, 0]]), write_matrix("second", [[100, -100], [-100, 100]])
    mass = write_matrix("mass", [[1, 0], [0, 1]])
    text = f"[structure]\nmass = {mass}\nzone_stiffness = [{zones[0]}, {zones[1]}]\n"
    study = read_text(f"{text}n_modes = 2\n[sensors]\ndofs = [0, 1]\n{COMMON_SECTIONS}")
    assert estimate_total_cost(study) == pytest.approx(estimate_total_cost(read_text(FRAME)))


def test_a_saved_surrogate_gives_the_same_study(read_text, directory):
    study = read_text(FRAME)
    study.surrogate.save(directory / "saved")
    assert estimate_total_cost(
        read_text('[structure]\nsurrogate = "saved"\n' + COMMON_SECTIONS.replace("max_severity = 0.9", ""))
    ) == estimate_total_cost(study)


def test_noise_comes_from_a_matrix_or_from_measurements(read_text, directory):
    study = read_text(FRAME)
    covariance = np.diag(study.get_layout().std.ravel() ** 2).tolist()
    fixed = 'model = "fixed"\nfrequency_cov = 0.02'
    assert estimate_total_cost(
        read_text(FRAME.replace(fixed, f"covariance = {covariance}"))
    ) == pytest.approx(estimate_total_cost(study))
    data = study.sample(1000, seed=0, modes=True)
    modes = data.modes[~data.damaged].transpose(1, 0, 2)[..., ::-1].reshape(3, -1)
    columns = dict(zip(("omega", *study.candidate_names), modes, strict=True))
    write_table(directory / "repeats.csv", {"record": np.arange(modes.shape[1]) // 2, **columns})
    estimated = read_text(FRAME.replace(fixed, 'measurements = "repeats.csv"'))
    np.testing.assert_allclose(estimated.get_layout().std, study.get_layout().std, 0.12)


def test_model_error_temperature_and_record_settings_are_read(read_text):
    sections = (
        "[model_error]\nshape_std = 0\n[temperature]\nmean = 10\nstd = 8\nfrequency_slope = [-1e-3, 0]\n"
    )
    noise = '[noise]\nmodel = "fixed"\nfrequency_cov = 0.02\n'
    study = read_text(FRAME.replace(noise, sections))
    assert study.model_error == mc.risk.ModelError(shape_std=0)
    assert study.temperature == mc.risk.TemperatureVariation(10, 8, (-1e-3, 0))
    assert study.noise.model is None
    study = read_text(FRAME.replace(noise, "[noise]\nduration = 600\nn_records = 10\n"))
    assert study.noise.records == mc.risk.RecordSettings(600, n_records=10)


def test_failure_follows_from_the_static_load(read_text):
    from scipy.stats import norm

    load_variance = np.log(1.04)  # of the logarithm
    strength_variance = np.log(1.01)
    log_margin = np.log(3 * 0.5) - strength_variance / 2 + load_variance / 2
    margin = log_margin / np.sqrt(load_variance + strength_variance)
    assert read_text(FRAME + FAILURE).compute_missed_cost(1, 0.5) == pytest.approx(
        10_000 + 1e5 * norm.sf(margin), rel=1e-4
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("probability = 0.01", "probability = 1.5", r"\[damage\] probability must be below 1"),
        ("probability = 0.01", 'probability = "1%"', r"\[damage\] probability must be a finite number"),
        ("probability = 0.01", "probability = 0,01", "line 16.*probability = 0,01.*decimal point"),
        ("probability = 0.01", "probability = nan", r"\[damage\] probability"),
        ("probability = 0.01", "", r"\[damage\] probability is missing"),
        ("probability", "probabilty", "'probabilty' is not a key of .damage.: did you mean 'probability'"),
        ("severity = [2, 3]", "severity = [2, true]", r"\[damage\] severity must hold numbers"),
        ("severity = [2, 3]", "severity = [2, -3]", r"\[damage\] severity must be"),
        ("severity = [2, 3]", "scenarios = [[5]]", r"\[damage\] scenarios must hold indices"),
        ("severity = [2, 3]", "scenario_weights = [1]", r"\[damage\] scenario_weights must have one entry"),
        ("max_severity = 0.9", "max_severity = 90", r"\[damage\] max_severity"),
        ("max_severity = 0.9", "n_modes = 1", r"belongs under \[structure\]"),
        ("n_modes = 2", "n_modes = 9", r"\[structure\] n_modes"),
        ("n_modes = 2", 'n_modes = 2\nzone_names = ["a"]', r"\[structure\] zone_names"),
        ("n_modes = 2", "n_modes = 2\nN_MODES = 1", "n_modes is given twice"),
        ("[1, 2]]\n", "[1, 3]]\n", r"\[structure\] elements"),
        ('1 = "roller", ', "", r"\[structure\] the healthy structure is a mechanism"),
        ('1 = "roller"', 'one = "roller"', r"\[structure\] supports must have a value for each node number"),
        ("node_mass", "mass", r"\[structure\] mass cannot be used in a frame"),
        ("nodes = [1, 2]", "nodes = [0, 2]", r"\[sensors\] nodes and direction.*node 0 is not free"),
        ("nodes = [1, 2]", "nodes = [2, 2]", r"\[sensors\] nodes must not list"),
        ('"fixed"', '"pink"', r"\[noise\] model must be one of"),
        ("frequency_cov = 0.02", "factor = 2", r"\[noise\] factor cannot be used with model = 'fixed'"),
        (
            '"fixed"\nfrequency_cov = 0.02',
            '"covariance"\ncovariance = "no.csv"',
            r"\[noise\] covariance must name a file",
        ),
        ("sensor = [1, 2]", "sensor = [1, 2, 3]", r"\[costs\] sensor must be one cost"),
        ("sensor = [1, 2]", "failure = 5", r"\[costs\] failure and the section"),
        ("sensor = [1, 2]\n", FAILURE.replace("0.2", "-1"), r"toml: \[failure\] load_cov"),
        ("repair = 100", "repair = -1", r"\[costs\] repair"),
        ("[noise]", "[nosie]", "did you mean 'noise'"),
        ('name = "Two springs"', "Two springs", "not valid TOML.*line 1"),
        ('1 = "roller"', '1 = "roller", 01 = "xy"', r"\[structure\] supports names a node twice"),
        ("n_modes = 2", "", r"\[structure\] n_modes is missing"),
        ("node_mass = 1.0", f"node_mass = {10**400}", r"\[structure\] node_mass must"),
        ('"Two springs"', "2", "name must be text in quotes, got 2"),
        ("[noise]", "[[noise]]", "noise must be a section"),
        ('[sensors]\nnodes = [1, 2]\ndirection = "x"', "", r"the section \[sensors\] is missing"),
        (FRAME, "", r"the section \[costs\] is missing"),
    ],
    ids=range(37),
)
def test_errors_name_the_key(read_text, old, new, message):
    assert old in FRAME
    with pytest.raises(mc.FileFormatError, match=message) as error:
        read_text(FRAME.replace(old, new))
    assert str(error.value).count("study.toml") == 1


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *((key, "1e308") for key in ("axial_stiffness", "node_mass", "load_cov", "strength_cov")),
        *((key, "1e-308") for key in ("axial_stiffness", "axial_strength")),
    ],
)
def test_numbers_that_would_overflow_are_named(read_text, key, value):
    with pytest.raises(mc.InputError, match=rf"\] {key} must be .*, got 1e.308"):
        read_text(re.sub(f"{key} = .*", f"{key} = {value}", FRAME + FAILURE))


def test_a_matrix_that_would_overflow_is_named(read_text):
    structure = "[structure]\nmass = [[1]]\nzone_stiffness = [[[1e308]]]\nn_modes = 1\n"
    with pytest.raises(mc.InputError, match=r"largest entry of zone_stiffness\[0\] must be"):
        read_text(f"{structure}[sensors]\ndofs = [0]\n{COMMON_SECTIONS}")


def test_other_encodings_are_named(read_text):
    with pytest.raises(mc.FileFormatError, match="UTF-8"):
        read_text(FRAME.encode("utf-16"))


def test_too_many_scenarios_are_refused_with_advice(read_text):
    with pytest.raises(mc.FileFormatError, match=r"\[damage\].*set max_zones"):
        read_text(example_study("truss-bridge").read_text().replace("max_zones = 1", ""))


VALUES = [
    "0",
    "-1",
    "2",
    "0.5",
    "1e308",
    "inf",
    '"x"',
    "[]",
    "[0]",
    "[[0]]",
    '["x"]',
    "[[1], 2]",
    "{ 1 = 1 }",
    "2020-01-01",
]
KEYS = [(name, key) for name, section in SECTIONS.items() for key in section.model_fields]


def set_key(text, section, key, value):
    if f"[{section}]" not in text:
        text += f"[{section}]\n"
    before, after = text.split(f"[{section}]\n")
    body, separator, remainder = after.partition("\n[")
    return (
        f"{before}[{section}]\n{key} = {value}\n{re.sub(f'(?m)^{key} = .*', '', body)}{separator}{remainder}"
    )


@given(st.sampled_from(KEYS), st.sampled_from(VALUES))
def test_any_value_gives_a_study_or_a_clear_error(read_text, section_and_key, value):
    try:
        study = read_text(set_key(FRAME + FAILURE, *section_and_key, value))
    except mc.FileFormatError:
        return
    assert np.isfinite(study.bayes_risk(None, n_samples=200).value)


def test_every_key_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "study-files.md").read_text(encoding="utf-8")
    assert [key for _, key in KEYS if f"`{key}`" not in page] == []


MODES = "measurement,frequency,a,b\nMay,1.5,0.5,1\nJune,1.25,0.25,1\nMay,4.5,1,-0.75\n"


@pytest.mark.parametrize(
    "text",
    [
        MODES,
        "\ufeff" + MODES.replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
        "Modes of the tower\n\n"
        + MODES.replace("frequency,a,b", "Frequency (Hz),A,B").replace("May,4", "MAY,4"),
        "B,damping,a,Record,freq [kHz]\n1,2,0.5,May,15e-4\n1,2,0.25,June,125e-5\n-0.75,1,1,May,45e-4\n",
    ],
    ids=["clean", "semicolons", "title", "other columns"],
)
def test_measured_modes_are_grouped_and_matched_by_name(tmp_path, text):
    (tmp_path / "modes.csv").write_bytes(text.encode())
    may, june = read_measured_modes(tmp_path / "modes.csv", ["a", "b"])
    assert (may.name, june.name) == ("May", "June")
    np.testing.assert_allclose(may.frequencies, [1.5, 4.5])
    np.testing.assert_array_equal(may.shapes, [[0.5, 1], [1, -0.75]])


def test_measured_modes_may_be_complex_and_in_radians(tmp_path):
    (tmp_path / "modes.csv").write_text("omega,a,a_imag,b,b_imag\n6.283185307,1,2,3,4\n")
    (modes,) = read_measured_modes(tmp_path / "modes.csv", ["a", "b"])
    np.testing.assert_allclose([*modes.frequencies, *modes.shapes[:, 0]], [1, 1 + 2j, 3 + 4j])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",b", ",c", "no column 'b'.*'c'"),
        ("frequency", "frequency [kg]", "must be Hz, kHz"),
        ("0.25", "", "row 2 of column 'a'"),
        ("June", "", "name the measurement in every row"),
        ("4.5", "-4.5", "positive"),
        ("measurement", "survey", "'survey'"),
        (MODES, "frequency,a,b\n1.5,0.5,1\n1.3,0.45,1\n", "there twice"),
    ],
)
def test_bad_tables_of_modes_are_named(tmp_path, old, new, message):
    (tmp_path / "modes.csv").write_text(MODES.replace(old, new))
    with pytest.raises(mc.FileFormatError, match=message):
        read_measured_modes(tmp_path / "modes.csv", ["a", "b"])
