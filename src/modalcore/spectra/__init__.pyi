from .accumulator import WelchAccumulator as WelchAccumulator
from .cross import csd_matrix as csd_matrix
from .estimates import welch as welch
from .estimates import welch_at as welch_at
