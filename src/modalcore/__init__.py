"""Structural health monitoring on a compiled core. The names in __init__.pyi are imported on first use."""

import os

import lazy_loader

__version__ = "0.1.0"

if not os.path.isfile(__file__):  # the stubs and the kernel cache need real files
    raise ImportError("modalcore cannot be imported from a zip archive: unpack it, or install it with pip")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
