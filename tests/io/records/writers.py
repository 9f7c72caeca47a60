import gzip

import nptdms
import numpy as np
import openpyxl
import pytest
from numpy.testing import assert_allclose
from scipy.io import netcdf_file, savemat

SIGNALS = np.random.default_rng(1).normal(size=(2, 60)).round(4)
TIMES = np.arange(60) / 100
START = np.datetime64("2024-01-31T10:00:00")


def write_csv(directory, header, *first_columns, separator=","):
    rows = [separator.join(map(str, row)) for row in zip(*first_columns, *SIGNALS, strict=True)]
    (directory / "r.csv").write_text("\n".join([header, *rows, ""]), "utf-8")
    return directory / "r.csv"


def write_npz(path):
    np.savez(path, signals=SIGNALS, fs=100, channels=["a", "b"], units=["g", "g"])


def write_mat(path):
    labels = np.array(["a", "b"], dtype=object)
    savemat(path, {"run": {"X": SIGNALS.T, "t": TIMES, "labels": labels, "units": "g", "gains": [1, 2]}})


def write_mat_vectors(path):
    savemat(path, {"a": SIGNALS[0], "b": SIGNALS[1], "dt": 0.01, "unit": "g"}, do_compression=True)


def write_mat_73(path):
    def write_variable(group, name, value, matlab_class):
        group[name] = value
        group[name].attrs["MATLAB_class"] = np.bytes_(matlab_class)
        return group[name].ref

    h5py = pytest.importorskip("h5py")
    with h5py.File(path, "w", userblock_size=512) as file:
        write_variable(file, "X", SIGNALS, "double")
        write_variable(file, "Fs", [[100.0]], "double")
        write_variable(file, "units", np.array([[ord("g")]], "u2"), "char")
        cells = [
            write_variable(file.require_group("#refs#"), name, np.array([[ord(name)]], "u2"), "char")
            for name in "ab"
        ]
        write_variable(file, "labels", np.array([cells], h5py.ref_dtype), "cell")
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def write_hdf5(path):
    with pytest.importorskip("h5py").File(path, "w") as file:
        file.attrs["sample_rate"] = 100
        file["run/data"] = SIGNALS.T
        file["run/data"].attrs.update(channels=["a", "b"], units=b"g")


def assert_is_recording(records, channels=("a", "b"), fs=100):
    assert (records.fs, records.channels) == (fs, channels)
    assert_allclose(records.signals, SIGNALS, rtol=1e-6)


def write_tdms_segments(path, *segments):
    """Each segment lists channels as (name, values, properties). A name may start with "group/"."""
    with nptdms.TdmsWriter(path) as writer:
        for segment in segments:
            writer.write_segment(
                [nptdms.ChannelObject(*f"run/{name}".split("/")[-2:], *rest) for name, *rest in segment]
            )
    return path


def write_tdms(path):
    properties = {"wf_increment": 0.01, "unit_string": "g"}
    blocks = np.split(SIGNALS, 2, axis=1)
    write_tdms_segments(path, *([("a", a, properties), ("b", b, properties)] for a, b in blocks))


def format_dataset_58(
    name,
    values,
    *,
    date="31-Jan-24 10:00:00",
    offset=0,
    step=0.01,
    abscissa=(17, "s"),
    unit="g",
    binary=False,
):
    """Return a double-precision time history as bytes, in the layout of the format's specification."""
    values = np.asarray(values, "<f8")
    lines = ["    -1", f"    58b{1:6}{2:6}{11:12}{values.nbytes:12}" if binary else "    58"]
    lines += [
        name,
        "NONE",
        date,
        "NONE",
        "NONE",
        f"{1:5}{0:10}{0:5}{0:10} {name:10}{0:10}{0:4} {'NONE':10}{0:10}{0:4}",
    ]
    lines += [f"{4:10}{len(values):10}{1:10}{offset:13.5E}{step:13.5E}{0:13.5E}"]
    for data_type, label in (abscissa, (12, unit), (0, "NONE"), (0, "NONE")):
        lines += [f"{data_type:10}{0:5}{0:5}{0:5} {'NONE':20} {label:20}"]
    rows = [
        "".join(f"{value:20.12E}" for value in values[i : i + 4]) + "\n" for i in range(0, len(values), 4)
    ]
    body = values.tobytes() if binary else "".join(rows).encode()
    return ("\n".join(lines) + "\n").encode("cp1252") + body + b"    -1\n"


def write_uff(path):
    binary = path.suffix == ".bunv"
    path.write_bytes(
        b"".join(format_dataset_58(*pair, binary=binary) for pair in zip("ab", SIGNALS, strict=True))
    )


def format_lvm_segment(signals, x_values=None, **fields):
    """A field's value is one for both channels, or a pair."""
    fields = {"Samples": signals.shape[1], "Date": "2024/01/31", "Time": "10:00:00", "Y_Unit_Label": "g"} | {
        "Delta_X": "0.010000",
        **fields,
    }
    text = "\t\nChannels\t2\t\t\n"
    for key, value in fields.items():
        first, second = value if isinstance(value, tuple) else (value, value)
        text += f"{key}\t{first}\t{second}\t\n"
    text += "***End_of_Header***\t\t\t\nX_Value\ta\tb\tComment\n"
    for index, (a, b) in enumerate(signals.T):
        comment = "" if index else "\tfirst row"
        text += f"{'' if x_values is None else x_values[index]}\t{a}\t{b}{comment}\n"
    return text


def write_lvm_segments(path, *segments):
    header = "LabVIEW Measurement\t\nSeparator\tTab\nDecimal_Separator\t.\n***End_of_Header***\t\n"
    path.write_bytes("".join([header, *segments]).replace("\n", "\r\n").encode("cp1252"))
    return path


def write_lvm(path):
    segments = format_lvm_segment(SIGNALS[:, :30]), format_lvm_segment(SIGNALS[:, 30:], Time="10:00:00.3")
    write_lvm_segments(path, *segments)


def write_netcdf(path):
    with netcdf_file(path, "w") as file:
        file.createDimension("time", len(TIMES))
        for name, values, unit in zip(
            ("time", "a", "b"), (1000 * TIMES, *SIGNALS), ("ms", "g", "g"), strict=True
        ):
            variable = file.createVariable(name, "d", ["time"])
            variable[:] = values
            variable.units = unit


def write_xlsx(path):
    pytest.importorskip("python_calamine")
    workbook = openpyxl.Workbook()
    for row in [["Time (s)", "a (g)", "b (g)"], *np.column_stack([TIMES, *SIGNALS]).tolist()]:
        workbook.active.append(row)
    workbook.save(path)


def write_gzipped_csv(path):
    path.write_bytes(gzip.compress(write_csv(path.parent, "time,a [g],b [g]", TIMES).read_bytes()))
