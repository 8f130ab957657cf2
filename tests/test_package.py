"""The package's structure and its documentation."""

import ast
import doctest
import importlib
import inspect
import re
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import run_python

import keras_sparse as ks

LEVELS = [
    {"_validation", "_algebra"},
    {"_backend"},
    {"_entries", "_graphs", "_pursuit"},
    {"_data", "rules"},
    {"_steps"},
    {"metrics", "regularizers", "datasets"},
    {"layers"},
    {"_training"},
    {"models", "_few_labels"},
    {"transfer", "pruning", "plots", "interop"},
    {"callbacks"},
    {"sklearn", "tuning", "restore"},
]
LEVEL = {name: level for level, names in enumerate(LEVELS) for name in names}
ROOT = Path(ks.__file__).parent
PUBLIC = [
    f"{module}.{name}"
    for module in ks.__all__
    for name in importlib.import_module(f"keras_sparse.{module}").__all__
]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{a.name}".split(".") for a in node.names)


def test_imports_point_down_and_stay_out_of_keras_internals():
    for path in set(ROOT.rglob("*.py")) - {ROOT / "__init__.py"}:
        own = path.relative_to(ROOT).parts[0].removesuffix(".py")
        for package, *inner in imports(path):
            assert inner[:1] != ["src"], path
            if package == "keras_sparse" and inner[0] != own:
                assert LEVEL[inner[0]] < LEVEL[own], (path, inner)


@pytest.mark.slow
def test_heavy_dependencies_load_on_first_use():
    code = """
import sys, keras
before = set(sys.modules)
import keras_sparse
print(*{name.split(".")[0] for name in set(sys.modules) - before})
"""
    loaded = set(run_python(code, KERAS_BACKEND="jax").split())
    assert "keras_sparse" in loaded
    heavy = {
        "tensorflow",
        "tensorflow_datasets",
        "keras_tuner",
        "matplotlib",
        "numba",
        "sklearn",
    }
    assert not loaded & heavy


@pytest.mark.parametrize("path", PUBLIC)
@pytest.mark.slow
def test_docstring_examples(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module, name = path.split(".")
    text = inspect.getdoc(getattr(getattr(ks, module), name))
    assert text
    names = {"ks": ks, "np": np, "keras": keras}
    test = doctest.DocTestParser().get_doctest(text, names, path, None, None)
    assert doctest.DocTestRunner().run(test).failed == 0


@pytest.mark.parametrize("path", PUBLIC)
def test_docstrings_have_an_example_and_match_the_signature(path):
    module, name = path.split(".")
    public = getattr(getattr(ks, module), name)
    text = inspect.getdoc(public)
    assert ">>>" in text
    if name in ("Coder", "SearchResult", "Data", "Variant", "Activations"):
        return  # Users do not make these themselves.
    parameters = inspect.signature(public).parameters.values()
    named = [
        p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
    ]
    if "See `CoderHyperModel` for the arguments" in " ".join(text.split()):
        text = inspect.getdoc(ks.tuning.CoderHyperModel)
    section = re.search(r"^Args:\n((?:(?: .*)?\n)+)", text, re.MULTILINE)
    documented = re.findall(r"^    (\w+):", section[1], re.MULTILINE) if section else []
    assert documented == named


def test_coders_are_shallow_and_only_models_tell_them_apart():
    coders = {
        name: kind
        for name in set(ks.models.__all__) - {"Coder"}
        if isinstance(kind := getattr(ks.models, name), type)
    }
    for kind in coders.values():
        assert kind.__mro__[1:3] == (ks.models.Coder, keras.Model)
    for path in set(ROOT.rglob("*.py")) - set(ROOT.glob("models/*.py")):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            is_call = isinstance(node, ast.Call)
            is_test = is_call and getattr(node.func, "id", "") in (
                "isinstance",
                "issubclass",
            )
            if is_test or isinstance(node, ast.Compare | ast.MatchClass):
                names = (
                    getattr(n, "id", getattr(n, "attr", "")) for n in ast.walk(node)
                )
                assert not set(names) & set(coders), path
