"""English text that is on every machine: Python's own reference and docstrings."""

import ast
import random
import sysconfig
from pathlib import Path
from pydoc_data.topics import topics

DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef)


def paragraphs() -> list[str]:
    """Return the distinct paragraphs of eight words or more, shuffled."""
    library, texts = Path(sysconfig.get_path("stdlib")), list(topics.values())
    for path in [*library.glob("*.py"), *library.glob("*/*.py")]:
        if path.parent.name not in ("test", "site-packages"):
            nodes = ast.walk(ast.parse(path.read_bytes()))
            texts += [
                ast.get_docstring(n) or "" for n in nodes if isinstance(n, DOCUMENTED)
            ]
    parts = {" ".join(part.split()) for text in texts for part in text.split("\n\n")}
    found = sorted(part for part in parts if part.count(" ") >= 7)
    return random.Random(0).sample(found, len(found))
