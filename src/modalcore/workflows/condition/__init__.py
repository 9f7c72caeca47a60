"""The condition workflows.

`sources` turns records, feature databases and tables into `rows`. `partition` divides those into two states,
on which `compare` and `novelty` train. `score` applies the saved models.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
