"""The monitoring workflows.

A run has three steps, each of which resumes after a kill. `ingestion` identifies the modes of new files,
`scoring` tracks and judges them in time order, and `status` reports the structure and the data.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
