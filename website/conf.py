"""Sphinx's settings. `python -m website` has put the pages together, and has run their code."""

from __future__ import annotations

from importlib.metadata import version as version_of
from typing import Any

from docutils import nodes
from latex2mathml.converter import convert
from sphinx.application import Sphinx
from sphinx.writers.html5 import HTML5Translator

project = html_title = "gradblame"
release = version_of("gradblame")
extensions = ["myst_nb", "sphinx_copybutton"]
exclude_patterns = ["_extra"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "off"
nb_code_prompt_show = "Show the {type}"
nb_code_prompt_hide = "Hide the {type}"
smartquotes = False  # PyTorch's messages are quoted exactly

html_theme = "furo"
html_show_copyright = html_copy_source = False
html_show_search_summary = False  # it fetches each page found, which fails for a local file
html_static_path = ["../build/site-source/_static"]
html_extra_path = ["../build/site-source/_extra"]
html_css_files = ["widget.css", "site.css"]
html_js_files = ["widget.js", "site.js"]
html_favicon = "static/icon.svg"
html_math_renderer = "mathml"  # MathJax would come from another host
pygments_style, pygments_dark_style = "a11y-high-contrast-light", "a11y-high-contrast-dark"
copybutton_selector = "div:not(.output) > div.highlight > pre"


def write_mathml(translator: HTML5Translator, node: nodes.Element) -> None:
    display = "block" if isinstance(node, nodes.math_block) else "inline"
    translator.body.append(convert(node.astext(), display=display))
    raise nodes.SkipNode


def adjust(_app: Sphinx, _page: str, _template: str, context: dict[str, Any], _: object) -> None:
    """Give a widget the room of the table of contents, and each sidebar heading its level."""
    if 'class="recorded"' in context.get("body", ""):
        context["furo_hide_toc"] = True
    sidebar = context["furo_navigation_tree"]
    context["furo_navigation_tree"] = sidebar.replace('"heading"', '"heading" aria-level="2"')


def setup(app: Sphinx) -> None:
    app.add_html_math_renderer("mathml", (write_mathml, None), (write_mathml, None))
    app.connect("html-page-context", adjust, priority=900)
