"""The Sphinx configuration with which `make reference` generates docs/reference.md from the docstrings."""

import textwrap
from dataclasses import is_dataclass

from docutils import nodes
from sphinx import addnodes

project = "nucleate"
extensions = ["sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_markdown_builder"]

# A name in backticks is a link if it is in the reference, and otherwise plain code.
default_role = "py:obj"
smartquotes = False
# The docstrings give the types in words.
autodoc_typehints = "none"
autodoc_default_options = {"members": True, "inherited-members": True}
# Names that share a description stay on one line.
napoleon_use_param = napoleon_use_rtype = False
napoleon_custom_sections = [("Attributes", "params_style")]
markdown_anchor_sections = markdown_anchor_signatures = True

SIGNATURE_WIDTH = 100


def skip_sklearn_member(app, what, name, member, skip, options):
    return skip or getattr(member, "__module__", "").startswith("sklearn")


def hide_dataclass_signature(app, what, name, member, *signature):
    """Hides the constructors of the result types, which users do not call."""
    return ("", None) if is_dataclass(member) else None


def simplify_headings(app, doctree, document_name):
    """Leaves only names as headings: signatures become code blocks, and "Examples" becomes bold text."""
    for signature in list(doctree.findall(addnodes.desc_signature)):
        name = signature["ids"][0].removeprefix("nucleate.")
        if parameters := signature.next_node(addnodes.desc_parameterlist):
            call = textwrap.fill(name + parameters.astext(), SIGNATURE_WIDTH, subsequent_indent="    ")
            content = signature.parent.next_node(addnodes.desc_content)
            content.insert(0, nodes.literal_block(call, call, language="python"))
        signature[:] = [nodes.literal(name, name)]
    for rubric in list(doctree.findall(nodes.rubric)):
        rubric.replace_self(nodes.paragraph("", "", nodes.strong(text=rubric.astext())))


def setup(app):
    app.connect("autodoc-skip-member", skip_sklearn_member)
    app.connect("autodoc-process-signature", hide_dataclass_signature)
    app.connect("doctree-resolved", simplify_headings)
