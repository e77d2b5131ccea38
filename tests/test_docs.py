"""The code in the README, the docs and the examples runs, and their links lead somewhere."""

import doctest
import inspect
import re
import runpy
import shutil
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
from matplotlib import pyplot
from support import ROOT

import latentia
from latentia import plot

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = sorted(ROOT.glob("examples/**/*.py"))
HOOKS = runpy.run_path(str(ROOT / "docs/hooks.py"))  # they run the pages' code
FENCE = re.compile(HOOKS["FENCE"], re.MULTILINE | re.DOTALL)


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_commands_are_read_as_a_shell_reads_them():
    block = (
        'make demo\nlatentia fit "a b.csv" \\\n  -k 3  # three\nlatentia show m --json > m.json\n'
    )
    assert list(HOOKS["commands"](block)) == [
        ["fit", "a b.csv", "-k", "3"],
        ["show", "m", "--json"],
    ]


@pytest.mark.usefixtures("workplace")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page):
    text = HOOKS["with_output"](page.read_text(encoding="utf-8"), str(page))
    assert f"\n{HOOKS['OUTPUT']}" not in text
    for name, _ in HOOKS["SHOW"].findall(FENCE.sub("", text)):
        assert Path(name).exists()


def test_a_page_gets_the_output_of_the_block_before():
    page = "```python\nx = 6\nprint(1)\n```\n\n```python\nprint(7 * x)\n```\n\n<!-- output -->\n"
    assert HOOKS["with_output"](page, "page").endswith("}\n42\n```\n")
    with pytest.raises(RuntimeError, match="latentia show nothing"):
        HOOKS["with_output"]("```sh\nlatentia show nothing\n```", "page")


def test_formulas_become_mathml():
    page = HOOKS["on_page_content"](r'<p><span class="arithmatex">\(a &lt; \theta\)</span></p>')
    assert page.startswith("<p><math")
    assert "&#x003B8;" in page


@pytest.mark.usefixtures("workplace")
def test_the_readme_shows_what_its_command_prints():
    blocks = FENCE.findall((ROOT / "README.md").read_text(encoding="utf-8"))
    place = [language for language, _ in blocks].index("text")
    assert HOOKS["run_commands"](blocks[place - 1][1]).startswith(blocks[place][1])


@pytest.mark.usefixtures("workplace")
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_an_example_runs_and_prints_or_writes_something(example, tmp_path, monkeypatch, capsys):
    path, before = str(example.relative_to(ROOT)), set(tmp_path.rglob("*"))
    monkeypatch.setattr(sys, "argv", [path])
    runpy.run_path(path, run_name="__main__")
    assert capsys.readouterr().out or set(tmp_path.rglob("*")) > before


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    links = re.findall(r"\]\(([^)\s]+)", re.sub(r"`[^`\n]*`", "", prose(page)))
    for link in map(urlsplit, links):
        if link.scheme or link.netloc:
            continue
        target = page.parent / unquote(link.path) if link.path else page
        assert target.exists(), f"{page.name} links to {link.path}"
        if link.fragment and target.suffix == ".md":
            assert link.fragment in anchors(target), f"{page.name} links to {link.geturl()}"


def test_the_reference_has_every_public_name():
    listed = re.findall(r"^::: latentia\.(\S+)", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted([*latentia.__all__, *(f"plot.{name}" for name in plot.__all__)])


PUBLIC = {name: getattr(latentia, name) for name in latentia.__all__}
PUBLIC |= {f"plot.{name}": getattr(plot, name) for name in plot.__all__}
PUBLIC["from_parameters"] = latentia.Mixture.from_parameters


@pytest.mark.usefixtures("workplace")
@pytest.mark.parametrize(
    "name", [name for name, own in PUBLIC.items() if inspect.isroutine(own) or hasattr(own, "fit")]
)
def test_a_docstring_has_its_arguments_and_an_example_that_runs(name):
    text = inspect.getdoc(thing := PUBLIC[name])
    for argument in inspect.signature(thing).parameters:
        assert re.search(rf"^    \**{argument}: ", text, re.MULTILINE), argument
    has_result = inspect.isclass(thing) or thing.__annotations__["return"] is not None
    assert ("Returns:" in text or "Attributes:" in text) == has_result
    example = doctest.DocTestParser().get_doctest(text, {"lt": latentia, "np": np}, name, None, 0)
    failed, tried = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    pyplot.close("all")
    assert tried
    assert not failed


def test_no_page_takes_the_place_of_the_sites_search():
    assert "search" not in [page.stem for page in PAGES]
