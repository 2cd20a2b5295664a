"""The page on quantisation."""

import re
from pathlib import Path

import numpy as np

PAGE = Path(__file__).resolve().parents[2] / "docs/quantization.md"


def test_the_examples_print_what_the_page_says(capsys):
    text = PAGE.read_text(encoding="utf-8")
    examples = re.findall(r"```python\n(.*?)```\n\n```text\n(.*?)```", text, re.DOTALL)
    assert 0 < len(examples) == text.count("```python")
    names = {}
    with np.printoptions():  # The page changes them.
        for code, printed in examples:
            exec(code, names)
            assert capsys.readouterr().out == printed
