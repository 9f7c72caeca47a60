"""Eigenvectors printed in a Nastran .f06, read in one pass over its lines."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from modalcore.io.modes.fortran import parse_fortran_numbers
from modalcore.io.modes.nastran.deck import read_adjacent_deck
from modalcore.io.modes.nastran.f06_tensors import TENSOR_TITLE, TensorTable
from modalcore.io.modes.nastran.results import BUCKLING_MESSAGE, Subcase, build_modes
from modalcore.io.modes.raw import ModeRequest, RawModes, stack_modes
from modalcore.io.source import Source

_ROWS_PER_BLOCK = 4096
_SPACED_TITLE = re.compile(rb" [A-Z] [A-Z] [A-Z] [A-Z]\s")
_EIGENVECTOR_TITLE = re.compile(rb"(REAL|COMPLEX)EIGENVECTORNO\.(\d+)")
_EIGENVALUE = re.compile(rb"EIGENVALUE *= *([-+.\dED]+)(?:, *([-+.\dED]+))?")
_SUBCASE = re.compile(rb"SUBCASE +(\d+)")
_BUCKLING_SOLUTION = re.compile(rb"\s*SOL +(?:105|SEBUCKL)\b")
_GRID_ROW = re.compile(rb"[ 0] *(\d+) +G( .*)", re.DOTALL)
_SUMMARY_ROW = re.compile(rb"[ 0] *(\d+) +\d+((?: +-?\d\.\S+){5})\s*$")
_COMPLETE_ROW = re.compile(rb"(?:[-+]\d\d| 0\.0|\.\d{4})\s*\Z|\n\Z")


@dataclass
class _Eigenvector:
    """One mode's rows. They are converted a block at a time, so that the text is never held whole."""

    eigenvalue: complex | None
    is_complex: bool
    is_polar: bool = False
    pending_text: list[bytes] = field(default_factory=list)
    blocks: list[np.ndarray] = field(default_factory=list)
    row_count: int = 0
    awaits_second_line: bool = False

    def add_line(self, line: bytes) -> bool:
        """Add a grid point's row, and return whether the line is one."""
        if self.awaits_second_line:
            self.awaits_second_line = False
            self.pending_text.append(line)
            return True
        match = _GRID_ROW.match(line)
        if match is None:
            self.is_polar |= b"MAGNITUDE/PHASE" in line
            return False
        if self.row_count % _ROWS_PER_BLOCK == 0:
            self.flush_text()
        self.pending_text += match.groups()
        self.row_count += 1
        self.awaits_second_line = self.is_complex
        return True

    def flush_text(self) -> None:
        """Convert the pending rows to numbers."""
        self.blocks.append(parse_fortran_numbers(b" ".join(self.pending_text)))
        self.pending_text.clear()

    def pop_values(self, source: Source, number: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the node numbers and the values `(n_nodes, 6)`, and release the blocks."""
        self.flush_text()
        numbers = np.concatenate(self.blocks)
        self.blocks.clear()
        width = 13 if self.is_complex else 7
        if len(numbers) != width * self.row_count:
            raise source.make_error(
                f"the file is cut off or damaged: a row of mode {number} lacks its six values"
            )
        rows = numbers.reshape(-1, width)
        values = rows[:, 1:7]
        if self.is_complex:
            values = (
                values * np.exp(1j * np.radians(rows[:, 7:])) if self.is_polar else values + 1j * rows[:, 7:]
            )
        return rows[:, 0].astype(np.int64), values


class _Parser:
    """Collects the tables of each subcase. A title selects the handler of the lines below it."""

    def __init__(self, source: Source, request: ModeRequest) -> None:
        self.source = source
        self.request = request
        self.subcase = "1"
        # By subcase, then by (is_complex, mode number).
        self.eigenvectors: dict[str, dict[tuple[bool, int], _Eigenvector]] = defaultdict(dict)
        self.tensor_tables: dict[str, dict[bytes, TensorTable]] = defaultdict(dict)
        # By mode number: the subcase, eigenvalue and generalized mass of each row of a summary.
        self.summary_rows: dict[int, list[tuple[str, float, float]]] = defaultdict(list)
        self.eigenvalue: complex | None = None
        self.has_cycles = False
        self.is_buckling_solution = False
        self.has_buckling_modes = False
        self.has_end_of_job = False
        self.fatal_message = ""
        self.add_row: Callable[[bytes], bool] | None = None
        self.eigenvector: _Eigenvector | None = None

    def parse_lines(self) -> None:
        """Read the whole file."""
        is_row = False
        with self.source.open() as file:
            for line in file:
                is_row = self.add_row is not None and self.add_row(line)
                if not is_row:
                    self._parse_heading(line)
        if is_row and not _COMPLETE_ROW.search(line):
            raise self.source.make_error("the file is cut off within its last row")

    def _parse_heading(self, line: bytes) -> None:
        # A page heading names its subcase at the right margin; the echo of the case control does not.
        if (
            b"SUBCASE" in line
            and (match := _SUBCASE.search(line))
            and (line[:1] == b"0" or match.start() >= 80)
        ):
            self.subcase = match[1].decode()
        if b"EIGENVALUE" in line and b"TRIAL" not in line and (match := _EIGENVALUE.search(line)):
            self.eigenvalue = complex(*parse_fortran_numbers(b" ".join(match.groups(b"0"))))
            self.has_cycles = False
        self.has_cycles |= b"CYCL" in line
        self.has_end_of_job |= b"END OF JOB" in line
        if b"SOL " in line and _BUCKLING_SOLUTION.match(line):
            self.is_buckling_solution = True
        if b"FATAL MESSAGE" in line and not self.fatal_message:
            self.fatal_message = line.decode("latin-1").strip("*^ \r\n")
        if b" E " in line and line[:1] != b"1" and _SPACED_TITLE.search(line):
            self.add_row = self._select_handler(line.replace(b" ", b""))

    def _select_handler(self, title: bytes) -> Callable[[bytes], bool] | None:
        eigenvalue = self.eigenvalue  # it belongs to the one title below it
        self.eigenvalue = None
        if b"REALEIGENVALUES" in title:
            return self._add_summary_row
        if b"SOLUTIONSET" in title:
            return None
        if match := _EIGENVECTOR_TITLE.search(title):
            return self._start_eigenvector(eigenvalue, match[1] == b"COMPLEX", int(match[2]))
        match = TENSOR_TITLE.search(title)
        if match is None or b"COMPLEX" in title or b"NONLINEAR" in title:
            return None
        quantity = match[1].decode().lower()
        is_modal = eigenvalue is not None or self.subcase in self.eigenvectors
        if not (is_modal and self.request.needs_quantity(quantity)):
            return None
        return (
            self.tensor_tables[self.subcase]
            .setdefault(match[0], TensorTable(quantity, bool(match[2])))
            .add_line
        )

    def _start_eigenvector(
        self, eigenvalue: complex | None, is_complex: bool, number: int
    ) -> Callable[[bytes], bool] | None:
        if self.is_buckling_solution or not (is_complex or self.has_cycles or eigenvalue is None):
            self.has_buckling_modes = True
            return None
        modes = self.eigenvectors[self.subcase]
        if self.request.subcase not in (None, self.subcase):
            return None
        eigenvector = modes.setdefault((is_complex, number), _Eigenvector(eigenvalue, is_complex))
        if eigenvalue not in (None, eigenvector.eigenvalue):
            raise self.source.make_error(
                f"subcase {self.subcase} has several modes numbered {number}, "
                "as superelements and design cycles give"
            )
        if self.eigenvector is not None and self.eigenvector is not eigenvector:
            self.eigenvector.flush_text()
        self.eigenvector = eigenvector
        return eigenvector.add_line

    def _add_summary_row(self, line: bytes) -> bool:
        match = _SUMMARY_ROW.match(line)
        if match:
            eigenvalue, _, _, mass, _ = parse_fortran_numbers(match[2])
            self.summary_rows[int(match[1])].append((self.subcase, eigenvalue, mass))
        return match is not None

    def find_eigenvalue_and_mass(
        self, subcase: str, number: int, eigenvalue: complex | None
    ) -> tuple[float, float]:
        """Return a real mode's eigenvalue, or NaN, and its generalized mass, or 0.

        A summary may be printed under another subcase, and pyNastran prints eigenvalues only in summaries.
        """
        rows = self.summary_rows[number]
        if eigenvalue is not None:
            rows = [row for row in rows if abs(row[1] - eigenvalue) <= 1e-5 * abs(eigenvalue)]
        rows = [row for row in rows if row[0] == subcase] or rows
        return rows[-1][1:] if rows else (np.nan if eigenvalue is None else eigenvalue.real, 0.0)


def read_f06_modes(source: Source, request: ModeRequest) -> RawModes:
    """Read one subcase of eigenvectors, with the geometry from the adjacent deck."""
    parser = _Parser(source, request)
    parser.parse_lines()
    if not parser.eigenvectors:
        cause = "the file has no printed eigenvectors: request DISPLACEMENT(PRINT)=ALL"
        if parser.fatal_message:
            cause = f"the run failed before it printed eigenvectors: {parser.fatal_message}"
        raise source.make_error(BUCKLING_MESSAGE if parser.has_buckling_modes else cause)
    subcase = _build_subcase(parser, request.select_subcase(source, parser.eigenvectors))
    return build_modes(source, subcase, read_adjacent_deck(source))


def _build_subcase(parser: _Parser, name: str) -> Subcase:
    source = parser.source
    # A modal complex solution also prints the real modes that it is computed from.
    is_complex = any(key[0] for key in parser.eigenvectors[name])
    modes = {key[1]: mode for key, mode in parser.eigenvectors[name].items() if key[0] == is_complex}
    row_counts = [mode.row_count for mode in modes.values()]
    if not parser.has_end_of_job:
        listed = [
            number for number, rows in parser.summary_rows.items() if any(row[0] == name for row in rows)
        ]
        if row_counts[-1] < max(1, *row_counts) or (not is_complex and max(listed, default=0) > max(modes)):
            raise source.make_error(
                f"the file is cut off in or after mode {max(modes)}: it has no END OF JOB"
            )
    if not any(row_counts):
        raise source.make_error("the eigenvectors have no grid points")
    node_ids, values = stack_modes(
        source, [mode.pop_values(source, number) for number, mode in modes.items()]
    )
    if is_complex:
        poles = np.array([mode.eigenvalue for mode in modes.values()], np.complex128)
        return Subcase(name, node_ids, values, poles, None)
    eigenvalues, masses = np.transpose(
        [parser.find_eigenvalue_and_mass(name, number, mode.eigenvalue) for number, mode in modes.items()]
    )
    tensors = [table.build_tensors(source, len(modes)) for table in parser.tensor_tables[name].values()]
    return Subcase(name, node_ids, values, eigenvalues, masses, tensors=list(filter(None, tensors)))
