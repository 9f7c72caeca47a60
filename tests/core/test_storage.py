"""A saved model opens whole or is refused. It never crashes a kernel."""

import json
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import modalcore as mc

FRAMES = np.array([[1.0, -2, 3], [0.5, np.nan, 1]])
METHODS = ["bayes", "fixed", "regression"]


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    model_directory, rng = tmp_path_factory.mktemp("saved"), np.random.default_rng(0)
    model, coordinates = (
        mc.ModalModel(rng.normal(size=(9, 4)), np.arange(1.0, 5), np.arange(9)),
        rng.normal(size=(40, 4)),
    )
    for method in METHODS:
        fitted = mc.Reconstructor(model, [1, 4, 7], noise_std=0.1, method=method, n_trees=2)
        fitted.fit(modal_coordinates=coordinates).save(model_directory / method)
    return model_directory


def rewrite_header(source, target, edit_header):
    with zipfile.ZipFile(source) as original, zipfile.ZipFile(target, "w") as copy:
        for name in original.namelist():
            content = original.read(name)
            if name == "modalcore.json":
                header = json.loads(content)
                edit_header(header)
                content = json.dumps(header)
            copy.writestr(name, content)


def iter_entries(tree):
    for key, value in tree.items():
        yield tree, key
        if isinstance(value, dict) and "$array" not in value:
            yield from iter_entries(value)


@settings(max_examples=200)
@given(st.sampled_from(METHODS), st.floats(0, 1, exclude_max=True), st.integers(0, 255))
def test_corrupt_bytes_are_refused_or_harmless(model_directory, method, fraction, mask):
    content = bytearray((model_directory / method).read_bytes())
    position = int(fraction * len(content))
    content[position] ^= mask
    (model_directory / "damaged").write_bytes(content if mask else content[:position])
    try:
        loaded = mc.load(model_directory / "damaged")
    except mc.FileFormatError:
        return
    np.testing.assert_array_equal(loaded.predict(FRAMES), mc.load(model_directory / method).predict(FRAMES))


@settings(max_examples=500)
@given(
    st.sampled_from(METHODS),
    st.integers(0, 999),
    st.sampled_from([None, -1, 0, 3, 2**40, 1.5, "x", [], {}, True])
    | st.integers(0, 20).map(lambda n: {"$array": f"{n}.npy"}),
)
def test_invalid_entry_is_refused_or_harmless(model_directory, method, index, value):
    def edit_header(header):
        tree, key = list(iter_entries(header))[index % len(list(iter_entries(header)))]
        tree[key] = value

    rewrite_header(model_directory / method, model_directory / "edited", edit_header)
    try:
        loaded = mc.load(model_directory / "edited")
    except mc.FileFormatError:
        return
    frame = np.ones(len(loaded.sensors))
    np.testing.assert_allclose(
        loaded.stream()(frame, np.empty(loaded.model.n_points)), loaded.predict(frame), atol=1e-9
    )


@pytest.mark.parametrize("entry", [{"format_version": 2}, {"kind": "hologram"}])
def test_newer_file_error_advises_upgrade(model_directory, entry):
    rewrite_header(model_directory / "bayes", model_directory / "newer", lambda header: header.update(entry))
    with pytest.raises(mc.FileFormatError, match=r"newer .* upgrade modalcore"):
        mc.load(model_directory / "newer")
