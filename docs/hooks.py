"""Lets MkDocs build a site from pages that are written for a git host, and docstrings that are written for `help`."""

import re
from pathlib import Path

import griffe
from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
LINK_OUT_OF_DOCS = re.compile(r"\]\(\.\./([^)#]+)")
LISTED_FOLDERS = ("figures", "examples", "experiments/studies/suspects")


def on_files(files, config):
    """Add the files outside docs/ that the pages link to, and an index of each linked folder."""
    paths = {"README.md", "CHANGELOG.md", "CITATION.cff"}
    for page in ROOT.glob("docs/*.md"):
        paths.update(LINK_OUT_OF_DOCS.findall(page.read_text(encoding="utf-8")))
    for folder in LISTED_FOLDERS:
        names = sorted(path.name for path in (ROOT / folder).iterdir() if path.is_file())
        paths.update(f"{folder}/{name}" for name in names)
        index = f"# {folder}\n\n" + "".join(f"- [`{name}`]({name})\n" for name in names)
        files.append(File.generated(config, f"{folder}/index.md", content=index))
    for path in sorted(paths.difference(LISTED_FOLDERS)):
        files.append(File(path, str(ROOT), config.site_dir, config.use_directory_urls))


def on_page_markdown(markdown, **_):
    """Rewrite links for the site, where the pages of docs/ lie beside the README."""
    markdown = re.sub(r"\]\((\.\./|docs/)", "](", markdown)
    for folder in LISTED_FOLDERS:
        markdown = markdown.replace(f"]({folder})", f"]({folder}/index.md)")
    return markdown


class PlainDocstrings(griffe.Extension):
    """Prepares the habits of our docstrings that the Google parser would misread."""

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            # Markdown would take a doctest's prompts for nested quotations.
            text = re.sub(r"^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", obj.docstring.value, flags=re.MULTILINE)
            # The parser would take what precedes a colon in the description of a result for its type.
            text = re.sub(r"^(Returns:\n    )(?=.*:)", r"\1: ", text, flags=re.MULTILINE)
            # In "bits, params: …" the parser would take what follows the first blank for a type.
            shared_entry = re.compile(r"^    \w+(, \w+)+:", re.MULTILINE)
            obj.docstring.value = shared_entry.sub(lambda names: names[0].replace(", ", ",\N{NO-BREAK SPACE}"), text)
