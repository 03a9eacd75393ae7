"""Sphinx's settings: `sphinx-build -W docs site`."""

import cvxrobust

project = "cvxrobust"
release = cvxrobust.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
default_role = "literal"

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

autodoc_member_order = "bysource"
autodoc_typehints = "none"  # the docstrings give the types
napoleon_google_docstring = False
napoleon_custom_sections = [("Attributes", "params_style")]  # the default drops the underscore of coef_
napoleon_use_param = False
napoleon_use_rtype = False

html_theme = "furo"
html_show_copyright = False
