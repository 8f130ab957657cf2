"""Folders of searches: those of 0.1.0, busy ones, and those older than the defaults."""

import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from formula import Formula, column, grid
from helpers import CONV, EBC, PROTOTYPES, SAA, Stack, array

from keras_sparse import models, rules, transfer, tuning
from keras_sparse.tuning import _hypermodel, _search

SAVED = Path(__file__).parents[1] / "saved" / "0.1.0" / "searches"
with np.load(SAVED / "rows.npz") as rows:
    X, Y = rows["x"], rows["y"]
SHORT = {"y": Y, "epochs": 1, "fine_tune_epochs": 2, "max_trials": 2}
CALLS = {
    "labelled": lambda: SHORT | {"coder": SAA(4)},
    "hyperband": lambda: {
        "coder": EBC(4),
        "method": "hyperband",
        "epochs": 3,
        "max_active_fraction": 1.0,
        "max_trials": 3,
    },
    "stack": lambda: (
        SHORT
        | {
            "coder": Stack([CONV((2, 3), kernel_size=3), PROTOTYPES(5, components=4)]),
            "method": "grid",
            "space": {"stage_2.rate": [0.05, 0.1, 0.2]},
        }
    ),
}


def search(directory, **call):
    return tuning.search(x=X, directory=directory, verbose=0, **call)


def outputs(result):
    return array(result.model(X[:4]))


@pytest.fixture
def trials(monkeypatch):
    """Each trial's coder and budget. Nothing is trained, and each scores `score`."""

    class Trials(list):
        score = 9.0

    def train(self, hp, coder, data, budget):
        seen.append((coder, budget))
        coder.build((None, *X.shape[1:]))
        model = transfer.classifier(coder, 3) if self.num_classes else coder
        return model, {"score": seen.score, "active_fraction": 0.1}

    seen = Trials()
    monkeypatch.setattr(tuning.CoderHyperModel, "train", train)
    return seen


def change_the_defaults(monkeypatch):
    """Act as a later version, in which all that can have a default has another."""
    for function, defaults in {
        SAA.__init__: {"sparsity_rate": 0.3, "learning_rate": 0.02},
        EBC.__init__: {"l1": 0.0, "saturation": 1e4},
        CONV.__init__: {"pool_size": 2},
        PROTOTYPES.__init__: {"whitening": 0.5},
        Stack.__init__: {"pool_size": 3},
        tuning.search: {"epochs": 4, "seed": 5, "validation_split": 0.5},
    }.items():
        for name, value in defaults.items():
            monkeypatch.setitem(function.__kwdefaults__, name, value)
    monkeypatch.setattr(SAA.__init__, "__defaults__", (rules.TopK(2), 0.1, True))
    monkeypatch.setattr(_hypermodel, "MAX_ACTIVE_FRACTION", 0.01)
    monkeypatch.setattr(_hypermodel, "FINE_TUNE_RATE", 0.005)
    monkeypatch.setattr(_search, "BAYESIAN_TRIALS", 1)
    for kind in (SAA, EBC):
        space = {"learning_rate": [0.5, 0.6], "units": [7, 8]}
        monkeypatch.setattr(kind, "search_space", lambda self, space=space: space)
    for kind in (rules.Threshold, PROTOTYPES):
        monkeypatch.setattr(kind, "__module__", "keras_sparse.moved")

    build, config = models.Coder.__init__, models.Coder.get_config

    def with_a_new_argument(self, *arguments, novelty=1, **kwargs):
        build(self, *arguments, **kwargs)
        self.novelty = novelty

    monkeypatch.setattr(models.Coder, "__init__", with_a_new_argument)
    monkeypatch.setattr(
        models.Coder, "get_config", lambda c: config(c) | {"novelty": c.novelty}
    )


@pytest.mark.parametrize("later", [False, True], ids=["now", "later"])
@pytest.mark.parametrize("name", CALLS)
def test_a_folder_of_0_1_0_opens_and_extends(
    name, later, tmp_path, monkeypatch, trials
):
    folder = shutil.copytree(SAVED / name, tmp_path / name)
    if later:
        change_the_defaults(monkeypatch)
    opened = search(folder, **CALLS[name]())
    assert not trials
    more = CALLS[name]() | {"max_trials": len(opened.trials) + 1}
    extended = search(folder, **more)
    assert len(trials) == 1
    assert extended.trials[:-1] == opened.trials
    assert trials[0][0].units == opened.coder.units
    with np.load(SAVED / f"{name}.npz") as saved:
        # The last one reads the old weights by a record in the present format.
        for result in (opened, search(folder, **more)):
            assert result.score == saved["score"]
            np.testing.assert_allclose(outputs(result), saved["output"], atol=1e-5)
        codes = array(opened.coder.encoder(X[:4]))
        np.testing.assert_allclose(codes, saved["codes"], atol=1e-5)


@pytest.mark.parametrize("later", [False, True], ids=["now", "later"])
def test_a_folder_of_0_2_0_opens(later, tmp_path, monkeypatch, trials):
    source = SAVED.parents[1] / "0.2.0" / "searches" / "labelled"
    if later:
        change_the_defaults(monkeypatch)
    result = search(shutil.copytree(source, tmp_path / "copy"), **CALLS["labelled"]())
    assert not trials
    with np.load(source.with_suffix(".npz")) as saved:
        assert result.score == saved["score"]
        np.testing.assert_allclose(outputs(result), saved["output"], atol=1e-5)


def test_a_folder_of_0_1_0_keeps_what_a_new_default_would_change(
    tmp_path, monkeypatch, trials
):
    build, config, load = CONV.__init__, CONV.get_config, CONV.from_config

    def with_a_new_argument(self, *arguments, novelty="on", **kwargs):
        build(self, *arguments, **kwargs)
        self.novelty = novelty

    def from_config(cls, config):
        return load({"novelty": "off"} | config)

    monkeypatch.setattr(CONV, "__init__", with_a_new_argument)
    monkeypatch.setattr(
        CONV, "get_config", lambda c: config(c) | {"novelty": c.novelty}
    )
    monkeypatch.setattr(CONV, "from_config", classmethod(from_config))
    folder = shutil.copytree(SAVED / "stack", tmp_path / "stack")
    # The second call finds the record in the present format.
    for _ in range(2):
        result = search(folder, **CALLS["stack"]() | {"max_trials": 3})
        assert result.coder.stages[0].novelty == "off"
    assert [coder.stages[0].novelty for coder, _ in trials] == ["off"]
    assert trials[0][0].stages[0].kernel_size == (3, 3)


def test_a_folder_of_0_1_0_keeps_a_number_whose_default_is_now_a_word(
    tmp_path, monkeypatch, trials
):
    build = SAA.__init__

    def worded(self, *arguments, sparsity_rate="auto", **kwargs):
        build(self, *arguments, **kwargs)
        self.sparsity_rate = sparsity_rate

    monkeypatch.setattr(SAA, "__init__", worded)
    folder = shutil.copytree(SAVED / "labelled", tmp_path / "labelled")
    result = search(folder, **CALLS["labelled"]() | {"max_trials": 6})
    first, *others = column(result, "sparsity_rate")
    assert first == 0.1
    assert all(0.1 <= rate <= 0.6 for rate in others)


def test_a_given_optimizer_resumes_whatever_the_default_rate(
    tmp_path, monkeypatch, trials
):
    def call(rate, count):
        stack = Stack([SAA(4), SAA(3)])
        stack.compile(keras.optimizers.SGD(0.05))
        stack.stages[1].learning_rate = rate
        space = {"stage_1.units": [4, 5, 6]}
        return search(
            tmp_path, coder=stack, method="grid", space=space, max_trials=count
        )

    call(0.25, 1)
    monkeypatch.setitem(SAA.__init__.__kwdefaults__, "learning_rate", 0.02)
    call(0.25, 2)
    assert [stage.learning_rate for stage in trials[1][0].stages] == [0.05, 0.25]
    with pytest.raises(ValueError, match="its template"):
        call(0.5, 3)


def test_a_template_of_another_rank_is_refused_as_such(tmp_path, trials):
    search(tmp_path, coder=CONV((2,)), max_trials=1)
    with pytest.raises(ValueError, match="its template"):
        search(tmp_path, coder=CONV((2,), rank=1), max_trials=1)


def test_a_new_best_trial_in_a_folder_of_0_1_0_is_stored_as_it_is(tmp_path, trials):
    folder = shutil.copytree(SAVED / "stack", tmp_path / "stack")
    trials.score = 0.0
    first, again = (
        search(folder, **CALLS["stack"]() | {"max_trials": 3}) for _ in range(2)
    )
    assert first.best_trial == 2
    keras.tree.map_structure(
        np.testing.assert_array_equal, *(r.model.get_weights() for r in (first, again))
    )


def test_a_folder_of_0_1_0_refuses_a_template_that_was_changed(tmp_path):
    folder = shutil.copytree(SAVED / "labelled", tmp_path / "labelled")
    compiled = SAA(4)
    compiled.compile("sgd")
    for coder in (SAA(5), SAA(4, rules.TopK(2)), EBC(4), compiled):
        with pytest.raises(ValueError, match="its template"):
            search(folder, **SHORT, coder=coder)


def test_a_search_goes_on_as_it_began_once_the_defaults_have_changed(
    tmp_path, monkeypatch, trials
):
    unbroken = search(None, coder=SAA(4), max_trials=5)
    search(tmp_path, coder=SAA(4), max_trials=2)
    search(tmp_path / "whole", coder=SAA(4))
    last = trials[4][0].get_config()
    change_the_defaults(monkeypatch)
    resumed = search(tmp_path, coder=SAA(4), max_trials=5)
    for name in unbroken.trials[0].keys() - {"seconds"}:
        assert column(resumed, name) == column(unbroken, name)
    config = trials[-1][0].get_config()
    assert config["rule"]["class_name"] == "Threshold"
    assert all(config[name] == last[name] for name in last.keys() - {"name", "rule"})
    assert len(search(tmp_path / "whole", coder=SAA(4)).trials) == 8
    with pytest.raises(ValueError, match="its template"):
        search(tmp_path, coder=SAA(4, novelty=2), max_trials=5)


def test_a_choice_that_is_later_left_out_is_a_change(tmp_path, trials):
    def template(optimizer="sgd", **settings):
        coder = SAA(4, **settings)
        coder.compile(optimizer and keras.optimizers.get(optimizer))
        return coder

    call = {"epochs": 2, "space": {"weight_decay": (1, 2)}, "max_trials": 1}
    call["coder"] = template(tied=True)
    search(tmp_path, **call)
    search(tmp_path, **call | {"coder": template(tied=True)})
    for topic, change in [
        ("template", {"coder": template()}),
        ("template", {"coder": template("rmsprop", tied=True)}),
        ("space", {"space": None}),
        ("epochs", {"epochs": 10}),
    ]:
        with pytest.raises(ValueError, match=f"its {topic}"):
            search(tmp_path, **call | change)


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_second_search_in_a_busy_folder_is_refused(overwrite, tmp_path, monkeypatch):
    def intrude(self):
        monkeypatch.setattr(Formula, "stop_at", None)
        with pytest.raises(ValueError, match="Another search is running"):
            grid(directory=tmp_path, overwrite=overwrite)

    monkeypatch.setattr(Formula, "stop_at", 2)
    monkeypatch.setattr(Formula, "stop", intrude)
    first = grid(directory=tmp_path)
    assert Formula.stop_at is None
    assert grid(directory=tmp_path).trials == first.trials
