import numpy as np
import pytest

from cinnpy.models.examples import Examples
from cinnpy.models.perceptrons import Perceptrons, _backward, _forward


def examples(labels, tasks, weights=None):
    ones = np.ones(len(labels))
    return Examples(labels, tasks, ones if weights is None else weights, 0.3 * ones)


def test_the_gradients_are_those_of_finite_differences():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(2, 5, 3))
    layers = [rng.normal(size=x.shape) for x in Perceptrons.untrained(inputs[0], 2, rng).layers]
    gradients = _backward(layers, _forward(layers, inputs), np.ones((2, 5)))
    for layer, gradient in zip(layers, gradients, strict=True):
        before = _forward(layers, inputs)[-1].sum()
        layer += 1e-7 * (step := rng.normal(size=layer.shape))
        change = (_forward(layers, inputs)[-1].sum() - before) / 1e-7
        assert change == pytest.approx((gradient * step).sum(), rel=1e-3)


def test_a_perceptrons_learns_and_disagrees_most_away_from_its_data():
    rng = np.random.default_rng(0)
    rows = np.exp(rng.normal(size=(2000, 3)))
    labels = np.log(rows[:, 0] / rows[:, 1]) / 4
    perceptrons = Perceptrons.untrained(rows, 4, rng).trained(
        rows, examples(labels, np.arange(2000) % 8), rng
    )
    votes = perceptrons.predict(rows)
    assert np.median(np.abs(votes.mean(axis=0) - labels)) < 0.05
    assert perceptrons.predict(1000 * rows).std(axis=0).mean() > 2 * votes.std(axis=0).mean()
    assert np.isfinite(perceptrons.predict(np.array([[np.nan, np.inf, 0]]))).all()


def test_a_draw_keeps_to_one_allowed_task_and_follows_the_weights():
    tasks = np.array([1, 0, 2, 1, 0, 2])
    given = examples(np.zeros(6), tasks, np.array([1.0, 1, 1, 3, 0, 1]))
    drawn = given.draw(tasks < 2, (500, 8), np.random.default_rng(0))
    counts = np.bincount(drawn.ravel(), minlength=6)
    assert (tasks[drawn] == tasks[drawn[:, :1]]).all() and not counts[[2, 4, 5]].any()
    assert counts[3] / counts[0] == pytest.approx(3, rel=0.15)
