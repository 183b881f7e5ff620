"""Follows a page with the real models, and pastes what its `console` blocks print back into it.

    python -m tests.docs.paste docs/tutorial.md

An output that ends in a line of "..." stays as short as it is, and a command that shows none gets none.
"""

import re
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from tests.docs.pages import commands, examples
from tests.docs.reader import Reader, furnish

_TIMED = re.compile(r"^([\d,]+ ms in |.*[\d,]+ of [\d,]+ (rows|steps)(, .* a second|$)|Wrote .* decided)")
_WIDTH = 120  # of a line of JSON


def pasted(block, reader):
    lines = []
    for command, shown in commands(block):
        output = [
            line.rstrip() for line in reader.type(command).splitlines() if shown and not _TIMED.match(line)
        ]
        if shown.endswith("\n...\n"):
            output[shown.count("\n") - 1 :] = ["..."]
        lines += [
            f"$ {command}",
            *(
                line[:_WIDTH].rpartition(",")[0] + "..." if line.startswith("{") and line[_WIDTH:] else line
                for line in output
            ),
        ]
    return "\n".join(lines) + "\n"


def paste(page):
    text = page.read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as folder, chdir(folder), Reader() as reader:
        furnish(Path(folder), {})
        for block in examples(page):
            if block.language == "console":
                text = text.replace(block.code, pasted(block, reader))
            else:
                reader.follow(block, page)
    page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    paste(Path(sys.argv[1]).resolve())
