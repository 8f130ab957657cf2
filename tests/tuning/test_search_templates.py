"""What every kind of template passes on to its trials."""

import keras
import keras_tuner
import pytest
from formula import X, column, search
from helpers import CONV, EBC, PROTOTYPES, SAA, Stack

from keras_sparse import tuning

KINDS = {
    "saa": lambda: SAA(4),
    "ebc": lambda: EBC(4),
    "conv": lambda: CONV((2, 3)),
    "prototypes": lambda: PROTOTYPES(4),
    "stack": lambda: Stack([EBC(4, seed=7), SAA(3)]),
}
every_kind = pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)


@pytest.fixture
def trained(monkeypatch):
    """The coders that trials were given, which are not really trained."""
    coders = []

    def train(self, hp, coder, data, budget, **kwargs):
        coders.append(coder)
        return coder, {"score": 0.5, "active_fraction": 0.1}

    monkeypatch.setattr(tuning.CoderHyperModel, "train", train)
    return coders


@every_kind
def test_the_default_space_is_the_coders_own(make, trained):
    result = search(coder=make(), hypermodel=None, max_trials=1)
    wanted = [name for name in make().search_space() if "corruption" not in name]
    assert list(result.hyperparameters) == wanted


@every_kind
def test_trials_use_the_templates_optimizer_at_the_searched_rate(make, trained):
    coder = make()
    coder.compile(keras.optimizers.SGD(0.05, momentum=0.625))
    result = search(coder=coder, hypermodel=None, max_trials=2)
    name = next(name for name in result.hyperparameters if "learning_rate" in name)
    rates = column(result, name)
    assert rates[0] == pytest.approx(0.05) != rates[1]
    for trial, rate in zip(trained, rates, strict=True):
        stage = trial.stages[0]
        assert "'momentum': 0.625" in str(stage.get_compile_config())
        assert float(stage.optimizer.learning_rate) == pytest.approx(rate)
    assert float(coder.optimizer.learning_rate) == pytest.approx(0.05)


@pytest.mark.parametrize("optimizer", [None, "sgd"])
def test_a_stacks_rate_reaches_every_stage_and_a_stages_only_it(optimizer):
    def rates(space):
        made = tuning.CoderHyperModel(stack, space=space, use_default_space=False)
        return [
            c.learning_rate for c in made.build(keras_tuner.HyperParameters()).stages
        ]

    stack = KINDS["stack"]()
    stack.compile(optimizer)
    assert rates({"learning_rate": 0.5}) == [0.5, 0.5]
    assert rates({"stage_2.learning_rate": 0.5}) == [stack.learning_rate, 0.5]


@pytest.mark.parametrize(
    ("values", "first"),
    [([3, 5, 7], (5, 5)), ((3, 9), (5, 5)), ([(3, 7), 5], (5, 5)), ([(3, 7)], (3, 7))],
)
def test_a_size_is_searched_by_one_side_or_by_all(values, first):
    def build(coder, space):
        made = tuning.CoderHyperModel(coder, space=space)
        return made.build(keras_tuner.HyperParameters())

    assert build(CONV(), {"kernel_size": values}).kernel_size == first
    stack = build(Stack([CONV()]), {"stage_1.kernel_size": values, "pool_size": (1, 4)})
    assert stack.stages[0].kernel_size == first
    assert stack.pool_size == [(2, 2)]


def test_a_scheduled_rate_is_kept_and_cannot_be_searched(trained):
    coder = SAA(4)
    coder.compile(keras.optimizers.SGD(keras.optimizers.schedules.CosineDecay(0.1, 9)))
    result = search(coder=coder, hypermodel=None, max_trials=1)
    assert "learning_rate" not in result.hyperparameters
    assert "CosineDecay" in str(result.coder.get_compile_config())
    with pytest.raises(ValueError, match="schedule"):
        search(coder=coder, space={"learning_rate": [0.1]})


@every_kind
def test_each_execution_of_a_trial_has_its_own_seed(
    make, trained, tmp_path, monkeypatch
):
    # KerasTuner collects garbage before each build, which takes most of the time.
    monkeypatch.setattr("gc.collect", lambda: 0)
    monkeypatch.setattr(keras.backend, "clear_session", lambda: None)
    hypermodel = tuning.CoderHyperModel(make(), seed=7)
    objective = keras_tuner.Objective("score", "min")
    tuner = keras_tuner.RandomSearch(
        hypermodel, objective, 2, executions_per_trial=2, directory=tmp_path
    )
    tuner.search(X, verbose=0)
    assert [coder.seed for coder in trained] == [7, 8, 7, 8]
    assert [coder.stages[0].seed for coder in trained] == [7, 8, 7, 8]
    assert hypermodel.build(tuner.get_best_hyperparameters()[0]).seed == 7


def test_a_word_in_the_template_is_tried_first_and_then_the_range(trained):
    class Worded(SAA):
        def __init__(self, units, knob="auto", **kwargs):
            super().__init__(units, **kwargs)
            self.knob = knob

        def get_config(self):
            return super().get_config() | {"knob": self.knob}

        def search_space(self):
            return {"knob": (0.1, 0.6)}

    search(coder=Worded(4), hypermodel=None, max_trials=6)
    first, *others = (coder.knob for coder in trained)
    assert first == "auto"
    assert len({knob for knob in others if 0.1 <= knob <= 0.6}) == 5
    hypermodel = tuning.CoderHyperModel(Worded(4))
    assert hypermodel.build(keras_tuner.HyperParameters()).knob == "auto"
    hypermodel = tuning.CoderHyperModel(Worded(4), space={"knob": (0.2, 0.3)})
    assert hypermodel.build(keras_tuner.HyperParameters()).knob == 0.2
