"""Hooks for MkDocs. Pages link to each other by their places in the repository, and the site has only what is in docs/.

So each file that a page links to outside that folder becomes a page too, and the links are rewritten to match.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).resolve().parents[1]
LINK = re.compile(r"(?<=\]\()(?![a-z]+:|#)[^)#\s]+(?=[)#])")
FENCED = re.compile(r"(^```.*?^```)", re.DOTALL | re.MULTILINE)


def page_of(path):
    """From a path in the repository to one in the site."""
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    return "index.md" if path == "README.md" else path if path.endswith(".md") else f"{path}.md"


def text_of(path):
    """A source file is shown as code."""
    text = (ROOT / path).read_text(encoding="utf-8")
    return text if path.endswith(".md") else f"# `{path}`\n\n````{Path(path).suffix[1:] or 'text'}\n{text}````\n"


def relinked(path, text, found):
    """`found` gets the files that it links to. A folder stands for its README."""

    def link(match):
        target = posixpath.normpath(posixpath.join(posixpath.dirname(path), match[0]))
        found.append(target := f"{target}/README.md" if (ROOT / target).is_dir() else target)
        return posixpath.relpath(page_of(target), posixpath.dirname(page_of(path)) or ".")

    return "".join(part if part.startswith("```") else LINK.sub(link, part) for part in FENCED.split(text))


def on_config(config):
    first_cells = re.findall(r"^\|[^|]*", text_of("README.md").partition("\n## Manual")[2], re.MULTILINE)
    listed = LINK.findall("".join(first_cells))
    config.nav = [{"Overview": "index.md"}, *map(page_of, dict.fromkeys(listed))]


def on_files(files, config):
    paths = ["README.md", *(f"docs/{file.src_uri}" for file in files.documentation_pages())]
    for path in paths:  # which grows
        found = []
        text = relinked(path, text_of(path), found)
        paths += [each for each in dict.fromkeys(found) if each not in paths and is_outside(each)]
        if path.startswith("docs/"):
            files.get_file_from_path(page_of(path)).content_string = text
        else:
            shown = InclusionLevel.INCLUDED if "/" not in path and path.endswith(".md") else InclusionLevel.NOT_IN_NAV
            files.append(File.generated(config, page_of(path), content=text, inclusion=shown))


def is_outside(path):
    """A link to nothing gets no page, so MkDocs reports it."""
    return not path.startswith("docs/") and (ROOT / path).is_file()
