import numpy as np
import pytest
import xgboost

import cinnpy
from cinnpy.models import get_model


def test_it_is_default_xgboost_on_the_raw_times_of_all_results_so_far(small_data, tmp_path):
    data, model = small_data.own, get_model("cinn")
    assert not model.predict(data[:3]).any()
    seconds = data.seconds.copy()
    seconds[5] = np.inf
    model.update(data.candidates[:100], seconds[:100])
    model.save(tmp_path / "m.zip")
    model = cinnpy.load_model(tmp_path / "m.zip")
    model.update(data.candidates[100:], seconds[100:])

    seconds[5] = np.delete(seconds, 5).max()
    features = cinnpy.extract_features(data, "cinn").to_numpy()
    by_hand = xgboost.XGBRegressor(n_estimators=10).fit(features, 1e6 * seconds).predict(features)
    np.testing.assert_allclose(model.predict(data), -by_hand, rtol=1e-3)
    assert len(model.fit(data[:9]).seconds) == 9


def test_frozen_it_must_be_trained_and_on_other_tasks(small_data):
    with pytest.raises(cinnpy.InputError, match="not trained"):
        cinnpy.evaluate(None, "cinn", test=small_data)
    with pytest.warns(UserWarning, match="trained on 8 of the 8"):
        cinnpy.evaluate(None, get_model("cinn").fit(small_data), test=small_data)
