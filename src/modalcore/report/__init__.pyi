from .page import Report as Report
from .plotting import axis as axis
from .plotting import save_plot as save_plot
