import pandas as pd
import pytest
from matplotlib.figure import Figure

import cinnpy
from cinnpy import plots
from cinnpy.graphs.estimate import Estimate, LayerEstimate


def test_pictures_draw_on_the_axes_they_get(evaluation, small_data):
    frame = cinnpy.extract_features(small_data)
    for draw, arguments in [
        (plots.predicted_against_measured, [evaluation]),
        (plots.top_k_curves, [evaluation]),
        (plots.best_so_far, [{r"$\bad$": [[3, 2, 2], [4, 1]]}]),
        (plots.feature_importance, [cinnpy.load_model("pretrained-cpu")]),
        (plots.feature_against_speed, [frame, small_data, "loads_per_work"]),
        (plots.feature_correlation, [frame, small_data]),
        (plots.roofline, [small_data]),
        (plots.transfer, [pd.DataFrame([[0.5, 0.7]])]),
    ]:
        ax = Figure().subplots()
        assert draw(*arguments, ax=ax) is ax and ax.has_data()
        ax.figure.draw_without_rendering()


def test_the_top_k_curves_pass_through_the_table(evaluation):
    ax = plots.top_k_curves(evaluation, ax=Figure().subplots())
    for line in ax.lines:
        row = evaluation.means.loc[line.get_label()]
        assert line.get_ydata()[[0, 4]] == pytest.approx([row["top-1"], row["top-5"]])


def test_every_trial_is_drawn_with_the_baselines_as_lines_in_the_tables_unit():
    with cinnpy.Tuner("relu:shape=999", model="random") as tuner:
        tuner.tell(tuner.ask(3), [5e-6, float("nan"), 2e-6])
        for origin, seconds in (("manual", 3e-6), ("vendor", 4e-6)):
            result = cinnpy.Measurement("ok", seconds)
            tuner.add(tuner.problem.baselines[origin], result, origin, purpose="baseline")
        ax = cinnpy.plots.trials(cinnpy.Dataset.of(tuner.records))
    drawn = {line.get_label(): line for line in ax.lines}
    assert ax.get_ylabel() == "time (us)" and list(drawn["failed"].get_xdata()) == [2]
    lasts = [drawn[name].get_ydata()[-1] for name in ("random", "best so far", "manual", "vendor")]
    assert lasts == pytest.approx([2, 2, 3, 4])


def test_the_bars_of_a_latency_add_up_to_it_with_the_largest_first():
    def layer(name, count, seconds):
        return LayerEstimate("", count, seconds, (0, 2 * seconds), (), "float32", False, name)

    layers = (layer("small", 1, 1e-3), layer("$often", 4, 2e-3), layer("large", 1, 5e-3))
    ax = plots.latency(Estimate("cuda:t4", layers, (0, 1), waiting_seconds=3e-3), most=2)
    assert [bar.get_width() for bar in ax.patches] == pytest.approx([8, 5, 1, 3])
    assert [label.get_text() for label in ax.get_yticklabels()] == [
        *(r"4 x \$often", "1 x large", "all other layers", "waiting for the host")
    ]
