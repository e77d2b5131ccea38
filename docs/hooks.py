"""MkDocs hooks: put the examples' real output into the pages, and typeset the mathematics.

A page asks for output with comments, which other Markdown readers hide:

- `<!-- output -->` becomes what the code block before it printed.
- `<!-- show NAME: words -->` becomes a picture, or a link to a page, that the code wrote.
"""

import contextlib
import html
import io
import os
import re
import shlex
import shutil
import tempfile
import textwrap
from pathlib import Path

import latex2mathml.converter
from mkdocs.structure.files import File
from typer.testing import CliRunner

from latentia.cli.app import make_app

EXAMPLES = Path(__file__).parent.parent / "examples"
FENCE = r"^ *```(?P<language>\w*)[^\n]*\n(?P<code>.*?)^ *```$"
OUTPUT = "<!-- output -->"
SHOW = re.compile(r"<!-- show (\S+): (.*?) -->")
FORMULA = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)


def commands(block):
    """The arguments of each `latentia` command, up to any pipe or redirection."""
    for line in block.replace("\\\n", " ").splitlines():
        if line.startswith("latentia "):
            yield shlex.split(re.split(r"\s[|>]", line)[0], comments=True)[1:]


def run_commands(block):
    """Run the `latentia` commands in a shell block, and return what they print."""
    printed = ""
    for arguments in commands(block):
        result = CliRunner().invoke(make_app(), arguments, catch_exceptions=False)
        if result.exit_code:
            raise RuntimeError(f"latentia {shlex.join(arguments)}\n{result.output}")
        printed += result.output
    return printed


def with_output(text, name):
    """Run a page's code in the present folder, and return the page with the output that it asks for."""
    namespace, printed = {"__name__": "__main__"}, ""

    def replace(match):
        nonlocal printed
        if match[0] == OUTPUT:
            if not printed.strip():
                raise RuntimeError(f"{name} shows the output of code that prints nothing")
            return f"```{{ .text .output }}\n{printed.strip(os.linesep)}\n```"
        code = textwrap.dedent(match["code"])
        if match["language"] == "sh":
            printed = run_commands(code)
        elif match["language"] == "python":
            above = "\n" * text.count("\n", 0, match.start("code"))  # errors give the page's line
            with contextlib.redirect_stdout(io.StringIO()) as stdout:
                exec(compile(above + code, name, "exec"), namespace)
            printed = stdout.getvalue()
        return match[0]

    return re.sub(f"{FENCE}|^{OUTPUT}$", replace, text, flags=re.MULTILINE | re.DOTALL)


def on_files(files, config):
    os.environ["MPLBACKEND"] = "agg"
    for page in files.documentation_pages():
        text = page.content_string
        if OUTPUT not in text and not SHOW.search(text):
            continue
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            shutil.copytree(EXAMPLES, "examples")
            text = with_output(text, page.src_uri)
            for marker in SHOW.finditer(text):
                name, words = marker.groups()
                uri = f"made/{page.name}/{name}"
                files.append(File.generated(config, uri, content=Path(name).read_bytes()))
                link = f"[{words}]({uri})"
                text = text.replace(marker[0], link if name.endswith(".html") else f"!{link}")
        page.content_string = text


def on_page_content(page_html, **_):
    """Turn each formula into MathML, which browsers typeset with no script and no network."""

    def typeset(match):
        display = "block" if match[1] == "div" else "inline"
        # The converter leaves no space around the name of a function.
        formula = re.sub(r"\\(log|exp)\b", r"\\,\\\1\\,", html.unescape(match[2]))
        return latex2mathml.converter.convert(formula, display=display)

    return FORMULA.sub(typeset, page_html)
