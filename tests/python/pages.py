"""The fenced blocks of README.md and docs/."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FENCED = re.compile(r"^[ >]*(?P<fence>`{3,}|~{3,})(?P<language>.*)\n(?P<code>(?s:.*?))(^[ >]*(?P=fence)$|\Z)", re.M)


@dataclass(frozen=True)
class Block:
    page: Path
    line: int  # Of the opening fence.
    language: str
    code: str
    output: str | None  # The `text` block that comes right after it.

    def __str__(self):
        return f"{self.page.name}:{self.line}"


def read(page):
    text = page.read_text(encoding="utf-8")
    for found in FENCED.finditer(text):
        after = FENCED.match(text[found.end() :].lstrip("\n"))
        output = textwrap.dedent(after["code"]) if after and after["language"] == "text" else None
        line = text.count("\n", 0, found.start()) + 1
        yield Block(page, line, found["language"], textwrap.dedent(found["code"]), output)


BLOCKS = [block for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))] for block in read(page)]


def blocks(language, page=None):
    return [block for block in BLOCKS if block.language == language and page in (None, block.page.name)]
