"""Tests the documentation's examples, links and page lengths, and the type stubs."""

import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from interpreter import run_forked

ROOT = Path(__file__).parents[3]
REFERENCE = ROOT / "docs/reference.md"  # It has no length limit, and test_reference.py runs its examples.
PAGES = [
    *(ROOT / name for name in ("README.md", "CHANGELOG.md", "CONTRIBUTING.md")),
    *sorted(set(ROOT.glob("docs/*.md")) - {REFERENCE}),
    *sorted(ROOT.glob("benches/**/*.md")),
]
MAX_PAGE_LINES = 200
EXAMPLES = {path.name: path.read_text(encoding="utf-8") for path in sorted(ROOT.glob("examples/*.py"))}
EXPECTED_OUTPUTS = {}  # Maps a page name to the lines of the text blocks that follow its examples.
for page in PAGES:
    text = page.read_text(encoding="utf-8")
    if blocks := re.findall(r"(?s)```python\n(.*?)```", text):
        page_name = page.relative_to(ROOT).as_posix()
        EXAMPLES[page_name] = "\n".join(blocks)
        EXPECTED_OUTPUTS[page_name] = "".join(
            re.findall(r"```python\n[^`]*```\n\n```text\n([^`]*)", text)
        ).splitlines()


@pytest.mark.slow
@pytest.mark.parametrize("name", EXAMPLES)
def test_example_output_matches_documentation(name):
    if "onnxruntime" in EXAMPLES[name]:
        pytest.importorskip("onnxruntime")  # It has no build for Intel macOS.
    prelude = "import os; os.environ['MPLBACKEND'] = 'agg'\n"
    output_lines = run_forked(EXAMPLES[name], prelude).splitlines()
    assert set(re.findall(r"(?m)^\s*print\(.*\)  # (.*)$", EXAMPLES[name])) <= set(output_lines)
    assert set(EXPECTED_OUTPUTS.get(name, [])) <= set(output_lines)


@cache
def get_anchors(page):
    """Returns the anchors that GitHub generates for the headings of `page`, and the explicit ones."""
    text = page.read_text(encoding="utf-8")
    headings = re.findall(r"(?m)^#+ (.*)$", text)
    generated = {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
    return generated | set(re.findall(r'<a id="(.+?)">', text))


def is_valid_link(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in get_anchors(target))


@pytest.mark.parametrize("page", [*PAGES, REFERENCE], ids=lambda page: page.relative_to(ROOT).as_posix())
def test_relative_links_resolve(page):
    links = re.findall(r"\]\((?!http)([^)]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not is_valid_link(link, page)] == []


def test_index_links_every_page():
    index = ROOT / "docs/README.md"
    text = index.read_text(encoding="utf-8")
    assert [
        page.name for page in index.parent.glob("*.md") if page != index and f"({page.name})" not in text
    ] == []


def test_page_length_is_limited_except_for_reference():
    long_pages = [
        page for page in PAGES if len(page.read_text(encoding="utf-8").splitlines()) > MAX_PAGE_LINES
    ]
    assert long_pages == []


@pytest.mark.slow
def test_stubs_match_extension(tmp_path):
    command = [sys.executable, "-m", "mypy.stubtest", "nucleate._nucleate_core"]
    # Follows only stub files. Otherwise mypy checks the whole package and its dependencies first.
    (tmp_path / "mypy.ini").write_text("[mypy]\nfollow_imports = skip\n", encoding="utf-8")
    options = ["--mypy-config-file", "mypy.ini"]
    process = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert process.returncode == 0, process.stdout + process.stderr
    assert "Success" in process.stdout
