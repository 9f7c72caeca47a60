"""Full-field reconstruction from a few sensors, with mode selection, sensor placement and error metrics."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
