from .identify import IdentificationResult as IdentificationResult
from .identify import identify_modes as identify_modes
