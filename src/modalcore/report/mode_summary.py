"""The sentence and the table that summarise modes, for the report and the terminal."""

from collections.abc import Sequence
from typing import Any

from modalcore.identification import ModeTracks
from modalcore.modal import IdentifiedModes
from modalcore.report.text import format_value


def describe_modes(modes: IdentifiedModes, tracks: ModeTracks | None) -> str:
    """Return the number and range of the modes, and the harmonics."""
    count = len(modes.frequencies)
    scope = "found" if tracks is None else f"tracked over {len(tracks.frequencies):,} records"
    if count == 0:
        text = f"No mode was {scope}."
    elif count == 1:
        text = f"1 mode was {scope}, at {modes.frequencies[0]:.4g} Hz."
    else:
        extent = f"from {modes.frequencies.min():.4g} to {modes.frequencies.max():.4g} Hz"
        text = f"{count} modes were {scope}, {extent}."
    if modes.harmonics is not None and len(modes.harmonics):
        text += f" Harmonics, which are not modes: {format_value(modes.harmonics)} Hz."
    return text


def tabulate_modes(
    modes: IdentifiedModes, tracks: ModeTracks | None, track_names: Sequence[str] | None
) -> tuple[list[str], list[tuple[Any, ...]]]:
    """Return the header and rows of the mode table, without the columns that `modes` lacks."""
    spread = "s.d." if tracks is None else "scatter"

    def round_to_two_digits(values: Any, factor: float) -> list[float] | None:
        return None if values is None else [float(f"{factor * value:.2g}") for value in values]

    columns = {
        "Mode": range(1, len(modes.frequencies) + 1),
        "Column": None if tracks is None else track_names,
        "Frequency (Hz)": modes.frequencies,
        f"{spread} (Hz)": round_to_two_digits(modes.frequency_std, 1),
        "Damping (%)": None if modes.damping_ratios is None else (100 * modes.damping_ratios).round(2),
        f"{spread} (%)": round_to_two_digits(modes.damping_std, 100),
        "Collinearity": modes.collinearity.round(2),
        "Quality": None if modes.quality is None else modes.quality.round(2),
        "Found in": None if tracks is None else [f"{fraction:.0%}" for fraction in tracks.presence],
    }
    present: dict[str, Any] = {name: values for name, values in columns.items() if values is not None}
    return list(present), list(zip(*present.values(), strict=True))
