"""Tests the public docstrings, their examples and `Literal` types, and the page generated from them."""

import dataclasses
import doctest
import inspect
import re
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from sklearn.base import BaseEstimator

import nucleate
from nucleate import _params

X = pd.DataFrame(np.random.default_rng(0).random((20, 2)), columns=["a", "b"])
CHOICES = {
    "algorithm": (_params.Algorithm, nucleate.k_means),
    "bisecting_strategy": (_params.BisectingStrategy, nucleate.bisecting_k_means),
    "criterion": (_params.Criterion, lambda X, k, **choice: nucleate.choose_k(X, [k], **choice)),
    "effort": (_params.Effort, nucleate.k_means),
    "init": (_params.Seeding, nucleate.k_means),
    "metric": (_params.Metric, nucleate.k_means),
}


def iterate_public_members(module, prefix=""):
    """Yields the public functions, classes and methods of `module`, except scikit-learn's methods."""
    for name in module.__all__:
        member = getattr(module, name)
        if callable(member):
            yield prefix + name, member
        if inspect.isclass(member):
            for method_name, method in inspect.getmembers(member, callable):
                if not method_name.startswith("_") and method.__module__.startswith("nucleate"):
                    yield f"{name}.{method_name}", method


PUBLIC_MEMBERS = dict(
    [
        *iterate_public_members(nucleate),
        *iterate_public_members(nucleate.metrics, "metrics."),
        *iterate_public_members(nucleate.plot, "plot."),
    ]
)
CLASSES = [name for name, member in PUBLIC_MEMBERS.items() if inspect.isclass(member)]


def parse_section(name, section):
    """Maps each name in `section` of a docstring to its type and description."""
    body = re.search(rf"(?ms)^{section}\n-+\n(.*?)(\n\n|\Z)", inspect.getdoc(PUBLIC_MEMBERS[name]) or "")
    matches = re.findall(r"(?m)^(\S.*?)(?: : (.*))?((?:\n    .*)+)", body[1] if body else "")
    return {
        identifier.lstrip("*"): (type_text, text)
        for names, type_text, text in matches
        for identifier in names.split(", ")
    }


def assert_section_documents(name, section, expected):
    documented = parse_section(name, section)
    assert set(documented) == set(expected)
    for entry, (_, text) in documented.items():
        if reference := re.search(r"As in `(.+?)`", text):
            referenced_name = (
                reference[1] if reference[1] in PUBLIC_MEMBERS else f"{name.partition('.')[0]}.{reference[1]}"
            )
            assert referenced_name != name and entry in parse_section(referenced_name, section)


def get_parameters(name):
    if dataclasses.is_dataclass(PUBLIC_MEMBERS[name]):  # Result types are not constructed by callers.
        return {}
    return {
        key: value
        for key, value in inspect.signature(PUBLIC_MEMBERS[name]).parameters.items()
        if key != "self"
    }


@pytest.mark.parametrize("name", PUBLIC_MEMBERS)
def test_every_parameter_is_documented(name):
    assert_section_documents(name, "Parameters", get_parameters(name))


@pytest.mark.parametrize("name", CLASSES)
def test_every_attribute_is_documented(name):
    cls = PUBLIC_MEMBERS[name]
    if issubclass(cls, BaseEstimator):
        fitted = (cls() if cls is nucleate.TableEncoder else cls(2).set_params(n_clusters=2)).fit(X)
        attributes = set(vars(fitted)) - set(fitted.get_params())
    elif dataclasses.is_dataclass(cls):
        attributes = map(attrgetter("name"), dataclasses.fields(cls))
    else:
        attributes = []
    assert_section_documents(
        name, "Attributes", [identifier for identifier in attributes if not identifier.startswith("_")]
    )
    for identifier, member in vars(cls).items():
        if isinstance(member, property | cached_property) and not identifier.startswith("_"):
            assert member.__doc__, identifier


@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
@pytest.mark.parametrize("name", PUBLIC_MEMBERS)
def test_doctest_exists_and_passes(name):
    pyplot.switch_backend("agg")
    text, namespace = inspect.getdoc(PUBLIC_MEMBERS[name]) or "", {"np": np, "nucleate": nucleate}
    result = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, namespace, name, None, 0))
    pyplot.close("all")
    assert result.attempted > 0
    assert result.failed == 0


@pytest.mark.parametrize("parameter", CHOICES)
def test_literal_matches_accepted_values(parameter):
    literal, fit = CHOICES[parameter]
    with pytest.raises(ValueError, match=f"{parameter} must be") as exception_info:
        fit(X, 2, **{parameter: "other"})
    assert set(re.findall(r"'(.+?)'", str(exception_info.value))) == {*get_args(literal), "other"}


def test_simd_level_literal_includes_supported_levels():
    assert set(nucleate.simd_levels()) <= set(get_args(_params.SimdLevel))


@pytest.mark.parametrize("name", [name for name in PUBLIC_MEMBERS if get_parameters(name).keys() & CHOICES])
def test_choice_parameter_has_literal_type_and_documented_values(name):
    for parameter in get_parameters(name).keys() & CHOICES:
        assert not re.search(r"\bstr\b", str(get_parameters(name)[parameter].annotation))
        if type_text := parse_section(name, "Parameters")[parameter][0]:
            assert set(re.findall(r'"(.+?)"', type_text)) == set(get_args(CHOICES[parameter][0]))


def split_words(text):
    """Returns the identifiers and numbers of `text`, without Markdown and doctest markup."""
    return re.findall(r"\w+", re.sub(r"```\w*|<BLANKLINE>|\\|\]\(#.*?\)", "", text))


def format_signature(member):
    if not callable(member) or dataclasses.is_dataclass(member):
        return ""
    parameters = inspect.signature(member).parameters.values()
    untyped = [entry.replace(annotation=entry.empty) for entry in parameters if entry.name != "self"]
    return str(inspect.Signature(untyped))


def test_reference_page_matches_docstrings():
    """Compares words rather than regenerating the page, so that Sphinx's formatting does not matter."""
    page = (Path(__file__).parents[3] / "docs/reference.md").read_text(encoding="utf-8")
    introduction = page.partition("\n## ")[0]
    sections = dict(re.findall(r"(?ms)^#{3,4} `(.+?)`$(.*?)(?=^#|^<a id|\Z)", page))
    properties = {
        f"{name}.{identifier}": member
        for name in CLASSES
        for identifier, member in vars(PUBLIC_MEMBERS[name]).items()
        if isinstance(member, property | cached_property) and not identifier.startswith("_")
    }
    members = PUBLIC_MEMBERS | properties
    assert sections.keys() == members.keys(), "run `make reference`"
    for name, member in members.items():
        signature = format_signature(member)
        expected = f"{name if signature else ''}{signature} {inspect.getdoc(member)}"
        assert split_words(sections[name]) == split_words(expected), f"{name}: run `make reference`"
        is_method = name.partition(".")[0] in CLASSES and name not in CLASSES
        assert is_method or f"`{name}`" in introduction, "add it to the table in docs/reference/index.rst"
