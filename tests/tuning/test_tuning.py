"""The search's bookkeeping is tested with a stand-in for training, then for real."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import keras
import keras_tuner
import numpy as np
import pandas as pd
import pytest
from formula import RATES, RUNS, Formula, X, Y, column, grid, search

import keras_sparse as ks
from keras_sparse import rules, tuning
from keras_sparse.models import EnergyBasedCoder, SparseAutoAssociator


def test_default_spaces_hold_the_template_and_leave_off_what_it_turns_off():
    def first(hypermodel):
        return hypermodel.settings(keras_tuner.HyperParameters())

    coder = SparseAutoAssociator(4, corruption=0.3, learning_rate=0.05)
    assert first(tuning.SparseAutoAssociatorHyperModel(coder, 3)) == {
        "learning_rate": 0.05,
        "sparsity_rate": coder.sparsity_rate,
        "weight_decay": coder.weight_decay,
        "corruption": 0.3,
        "fine_tune_rate": 2e-3,
    }
    coder = SparseAutoAssociator(4, rules.TopK(2), sparsify="forward")
    names = list(tuning.SparseAutoAssociatorHyperModel(coder).space)
    assert names == ["learning_rate", "weight_decay"]
    coder = EnergyBasedCoder(4, saturation=None, l2=0)
    names = list(tuning.EnergyBasedCoderHyperModel(coder).space)
    assert names == ["learning_rate", "l1"]


def test_bayesian_starts_from_the_template_and_improves_on_it():
    coder = SparseAutoAssociator(4, learning_rate=0.2)
    result = search(coder=coder, space={"learning_rate": (1e-3, 0.2), "tied": True})
    rates = column(result, "learning_rate")
    assert rates[0] == 0.2
    assert len(set(rates)) == 8
    assert result.score < min(0.1, *column(result, "score")[:4])
    assert result.coder.tied
    assert not coder.built


def test_bayesian_stops_when_a_small_space_is_used_up():
    result = search(space={"learning_rate": [0.001, 0.003, 0.01]})
    assert sorted(column(result, "learning_rate")) == [0.001, 0.003, 0.01]


def test_grid_tries_every_combination_of_any_values(capsys):
    space = {"rule": [None, rules.TopK(2)], "learning_rate": [0.01, 0.003]}
    result = grid(space=space, verbose=1)
    assert capsys.readouterr().out.count("completed") == 4
    table = pd.DataFrame(result.trials)
    assert len(table.drop_duplicates(list(space))) == 4
    assert result.hyperparameters == {"rule": None, "learning_rate": 0.003}
    assert result.coder.rule is None
    assert "TopK(k=2)" in str(result.trials)
    assert str(result).splitlines()[0].split()[:3] == ["trial", "status", "score"]


@pytest.mark.parametrize(("corruption", "count"), [(0.0, 8), (0.3, 32)])
def test_the_papers_grid_has_one_rate_for_both_phases(corruption, count):
    class Counting(Formula):
        def train(self, hp, coder, data, budget):
            return coder, {"score": 0.0}

    coder = SparseAutoAssociator(4, corruption=corruption)
    result = search(X, Y, coder, method="grid", hypermodel=Counting)
    assert len(result.trials) == count
    assert column(result, "learning_rate") == column(result, "fine_tune_rate")


def test_hyperband_scales_both_phases_and_promotes_the_best():
    options = {"epochs": 9, "fine_tune_epochs": 18, "max_trials": 13}
    space = {"learning_rate": (1e-3, 10.0)}
    result = search(X, Y, method="hyperband", space=space, **options)
    assert [run[1] for run in RUNS] == [(1, 2)] * 9 + [(3, 6)] * 3 + [(9, 18)]
    assert "diverged" in column(result, "status")
    assert result.trials[-1]["score"] == result.score


def test_the_split_is_seeded_and_holds_out_each_class():
    for seed in (0, 0, 1):
        search(X, Y, max_trials=1, seed=seed)
    first, again, other = (run[2] for run in RUNS)
    assert np.bincount(first.validation_labels).tolist() == [8, 8, 8]

    def indices(rows):
        return [
            X.tolist().index(row) for row in rows.take(np.arange(rows.count)).tolist()
        ]

    held, kept = indices(first.validation), indices(first.pretraining)
    assert sorted([*held, *kept]) == list(range(120))
    assert np.array_equal(Y[held], first.validation_labels)
    assert held == indices(again.validation) != indices(other.validation)


def test_the_search_outlives_diverging_trials():
    result = grid(space={"units": [2, 3], "learning_rate": [0.01, 1, 2, 3, 4, 5]})
    assert column(result, "status") == (["completed"] + ["diverged"] * 5) * 2
    assert result.hyperparameters["learning_rate"] == 0.01
    assert result.trials[1]["note"] == "Training diverged"
    with pytest.raises(RuntimeError, match="Every trial diverged"):
        search(space={"learning_rate": (1, 9)}, max_trials=5)


@pytest.mark.parametrize("method", ["bayesian", "hyperband", "grid"])
def test_the_search_outlives_its_first_trials_diverging(method):
    class SlowStart(Formula):
        def train(self, *arguments):
            result = super().train(*arguments)
            if len(RUNS) <= 5:
                raise FloatingPointError("Training diverged.")
            return result

    space = {"learning_rate": list(np.geomspace(1e-3, 0.1, 50))}
    result = search(method=method, space=space, hypermodel=SlowStart, max_trials=7)
    assert column(result, "status") == ["diverged"] * 5 + ["completed"] * 2


def test_the_search_outlives_a_template_that_really_diverges():
    coder = SparseAutoAssociator(4, learning_rate=1e38)
    options = {"hypermodel": None, "epochs": 1, "max_active_fraction": 1.0}
    space = {"learning_rate": [0.003, 1e38], "sparsity_rate": 0.1, "weight_decay": 1.0}
    result = search(coder=coder, space=space, **options)
    assert column(result, "status") == ["diverged", "completed"]
    assert result.coder.learning_rate == 0.003


def test_hyperband_reaches_full_trials_in_a_small_space():
    result = search(method="hyperband", space=RATES, epochs=9)
    tried = [(row["learning_rate"], row["epochs"]) for row in result.trials]
    assert (0.003, 9) in tried
    assert len(set(tried)) == len(tried)


def test_any_other_error_ends_the_search_and_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    grid()
    monkeypatch.setattr(Formula, "stop_at", len(RUNS) + 1)
    monkeypatch.setattr(Formula, "stop", lambda self: {}["mine"])
    with pytest.raises(KeyError, match="mine"):
        grid()
    assert not list(tmp_path.iterdir())


def test_with_labels_a_coder_with_no_active_unit_never_wins():
    class Silenced(tuning.CoderHyperModel):
        def train(self, hp, coder, data, budget):
            if coder.units == 5:
                return coder, {"score": 0.9, "active_fraction": 0.1}
            return super().train(hp, coder, data, budget)

    coder = SparseAutoAssociator(4, rules.Threshold(0.999), learning_rate=0.0)
    options = {"hypermodel": Silenced, "epochs": 1, "fine_tune_epochs": 1}
    result = grid(y=Y, coder=coder, space={"units": [4, 5]}, **options)
    assert column(result, "status") == ["silent", "completed"]
    assert result.trials[0]["score"] < result.score
    assert result.coder.units == 5


def test_a_search_of_silent_coders_alone_says_so(monkeypatch):
    measures = {"score": 0.0, "active_fraction": 0.0}
    monkeypatch.setattr(Formula, "train", lambda self, hp, c, *_: (c, measures))
    with pytest.raises(RuntimeError, match="an active unit"):
        grid(y=Y)


def test_a_trial_over_the_limit_never_wins():
    result = grid(max_active_fraction=0.02)
    assert column(result, "status") == ["over limit"] * 2 + ["completed"] * 2
    assert result.hyperparameters == {"learning_rate": 0.01}
    with pytest.raises(RuntimeError, match=r"sparsest has 0\.00333"):
        grid(max_active_fraction=0.001)


def test_collapse_is_recorded_and_other_warnings_are_shown():
    with pytest.warns(UserWarning, match="Something else") as shown:
        result = grid(space={"learning_rate": [0.25, 0.5]})
    assert not any("collapsed" in str(warning.message) for warning in shown)
    assert column(result, "note") == ["", "The coder has collapsed: no unit fires"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"space": {"rate": [0.1]}}, "space key"),
        ({"space": {"fine_tune_rate": 0.1}}, "space key"),
        ({"space": {"corruption": [0.1, 1.5]}}, "corruption"),
        ({"space": {"corruption": (0, 0.5)}}, "0 < low < high"),
        ({"space": {"corruption": []}}, "one or more"),
        ({"y": Y, "space": {"fine_tune_rate": [0.1, -1]}}, "fine_tune_rate"),
        ({"method": "grid", "space": {"weight_decay": (1, 2)}}, "not a range"),
        ({"method": "random"}, "method"),
        ({"max_trials": 0}, "max_trials"),
        ({"max_active_fraction": 10}, "max_active_fraction"),
        ({"coder": "saa"}, "coder"),
        ({"x": X * np.nan}, "NaN"),
        ({"x": iter([X])}, "generator"),
        ({"y": Y[1:]}, "one integer label"),
        ({"y": Y - 1}, "from 0"),
        ({"y": Y * 0}, "two or more"),
        ({"y": Y, "validation_data": X}, "tuple"),
        ({"validation_data": X[:, :3]}, "shape"),
        ({"validation_split": 0.001}, "divides"),
        ({"unlabelled": X}, "needs labels"),
        ({"y": Y, "unlabelled": X * 255, "hypermodel": None}, "scale"),
    ],
)
def test_a_mistake_is_raised_before_any_training(options, message):
    with pytest.raises(ValueError, match=message):
        search(**options)
    assert not RUNS


def die_in_the_third_trial(directory):
    Formula.stop_at = 2
    Formula.stop = lambda self: os.kill(os.getpid(), signal.SIGKILL)
    grid(directory=directory)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
@pytest.mark.slow
def test_a_killed_grid_resumes_with_its_best_model(tmp_path, tmp_path_factory):
    code = f"import test_tuning as t; t.die_in_the_third_trial({str(tmp_path)!r})"
    child = subprocess.run(
        [sys.executable, "-c", code],
        cwd=Path(__file__).parent,
        env=os.environ | {"TMPDIR": str(tmp_path_factory.mktemp("scratch"))},
    )
    assert child.returncode == -signal.SIGKILL
    result = grid(directory=tmp_path)
    assert [run[0]["learning_rate"] for run in RUNS] == [0.01, 0.03]
    assert column(result, "learning_rate") == RATES["learning_rate"]
    np.testing.assert_allclose(result.coder.get_filters(), 0.003)
    assert sorted(p.suffix for p in tmp_path.iterdir()) == [".json", ".lock", ".npz"]


@pytest.mark.parametrize("method", ["bayesian", "hyperband"])
def test_a_resumed_search_equals_an_unbroken_one(method, tmp_path, monkeypatch):
    options = {"method": method, "max_trials": 5, "epochs": 3}
    with monkeypatch.context() as patch:
        patch.setattr(Formula, "stop_at", 4)
        with pytest.raises(KeyboardInterrupt):
            search(directory=tmp_path, **options)
    resumed = search(directory=tmp_path, **options)
    assert len(RUNS) == 5
    unbroken = search(**options)
    for name in ("learning_rate", "epochs", "score"):
        assert column(resumed, name) == column(unbroken, name)


def test_another_searchs_folder_is_refused_and_other_files_are_kept(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    grid(directory=tmp_path, max_trials=2)
    changed = X.copy()
    changed[77, 3] += 1
    for topic, options in {
        "data": {"x": changed},
        "template": {"coder": SparseAutoAssociator(4, tied=True)},
        "space": {"space": {"learning_rate": [0.001]}},
        "epochs": {"epochs": 3},
        "seed": {"seed": 1},
        "max_trials": {"max_trials": 1},
    }.items():
        with pytest.raises(ValueError, match=rf"(its|and|must be).*{topic}"):
            grid(directory=tmp_path, **options)

    record = tmp_path / "keras_sparse_search.json"
    newer = json.dumps({**json.loads(record.read_text()), "format_version": 99})
    for text, message in [(newer, "format 99"), ("{", "damaged")]:
        record.write_text(text)
        with pytest.raises(ValueError, match=message):
            grid(directory=tmp_path)
    assert len(grid(directory=tmp_path, overwrite=True, max_trials=1).trials) == 1
    assert (tmp_path / "notes.txt").read_text() == "mine"
    left = sorted(path.suffix for path in tmp_path.iterdir())
    assert left == [".json", ".lock", ".npz", ".txt"]


@pytest.mark.slow
def test_the_returned_classifier_is_the_one_that_got_the_score(tmp_path):
    x, y = X[::2] + 0.3 * X[::-2], Y[::2]
    options = {
        "hypermodel": None,
        "space": {"fine_tune_rate": [0.03, 1e38]},
        "validation_data": (x, y),
        "unlabelled": X[:64],
        "epochs": 1,
        "fine_tune_epochs": 3,
        "directory": tmp_path / "search",
    }
    result = grid(x=X[:112], y=Y[:112], **options)
    assert column(result, "status") == ["completed", "diverged"]
    chances = keras.ops.convert_to_numpy(result.model(x))
    assert result.score == np.mean(chances.argmax(axis=1) != y) < 0.4
    assert float(result.model.optimizer.learning_rate) == pytest.approx(0.03)

    again = grid(x=X[:112], y=Y[:112], **options)
    assert again.trials == result.trials
    again.model.save(tmp_path / "best.keras")
    loaded = keras.saving.load_model(tmp_path / "best.keras")
    np.testing.assert_allclose(keras.ops.convert_to_numpy(loaded(x)), chances, 1e-5)


@pytest.mark.slow
def test_a_stock_tuner_gets_the_coder_that_got_the_score(tmp_path):
    hypermodel = tuning.EnergyBasedCoderHyperModel(
        EnergyBasedCoder(4), epochs=2, max_active_fraction=1.0
    )
    objective = keras_tuner.Objective("score", "min")
    tuner = keras_tuner.RandomSearch(hypermodel, objective, 1, 1, directory=tmp_path)
    with pytest.raises(ValueError, match="num_classes"):
        tuner.search(X, Y, verbose=0)
    tuner.search(X[:64], validation_data=X, verbose=0)
    (coder,) = tuner.get_best_models()
    unexplained = coder.reconstruction_error(X).mean() / X.var(axis=0).mean()
    (best,) = tuner.oracle.get_best_trials()
    assert best.score == pytest.approx(unexplained, rel=1e-3)


@pytest.mark.slow
def test_a_stack_is_searched_stage_by_stage_and_resumes(tmp_path):
    def search():
        stages = [ks.models.ConvAutoAssociator((2, 3)), ks.models.PrototypeCoder(4)]
        return ks.tuning.search(
            ks.models.Stack(stages),
            x,
            np.arange(20) % 2,
            space={"stage_2.units": [5]},
            max_trials=1,
            epochs=1,
            fine_tune_epochs=1,
            directory=tmp_path,
            verbose=0,
        )

    x = np.random.default_rng(0).random((20, 8, 8, 1))
    first, again = search(), search()
    assert first.coder.units == 5
    assert {"stage_1.rate", "stage_2.whitening"} < set(first.hyperparameters)
    np.testing.assert_array_equal(again.coder.encode(x), first.coder.encode(x))
    outputs = [result.model.predict(x, verbose=0) for result in (first, again)]
    np.testing.assert_array_equal(*outputs)


@pytest.mark.slow
def test_pretraining_never_sees_the_validation_rows():
    seen = []

    class Watching(tuning.CoderHyperModel):
        def train(self, hp, coder, data, budget, **kwargs):
            result = super().train(hp, coder, data, budget, **kwargs)
            seen.append(coder.history.history["loss"][0])
            seen.append(coder.evaluate(data.training.sample(999), verbose=0)[0])
            return result

    x = np.random.default_rng(0).random((64, 6), "float32") ** 4
    options = {"max_active_fraction": 1.0, "max_trials": 1, "epochs": 1, "verbose": 0}
    frozen = {"learning_rate": 0.0}
    tuning.search(
        SparseAutoAssociator(4), x, hypermodel=Watching, space=frozen, **options
    )
    assert seen[0] == pytest.approx(seen[1], rel=1e-5)
