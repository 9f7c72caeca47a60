"""Sphinx settings: `sphinx-build -W docs build/manual`."""

import modalcore

project = "modalcore"
release = modalcore.__version__
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]
templates_path = ["_templates"]
html_theme = "furo"
html_show_copyright = False
default_role = "py:obj"
myst_heading_anchors = 3

autosummary_ignore_module_all = False
autosummary_imported_members = True
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # the docstrings give the types, with shapes and units
numpydoc_show_class_members = False
