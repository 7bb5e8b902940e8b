import numpy as np
import xgboost

import cinnpy
from cinnpy.models import get_model


def test_it_is_default_xgboost_on_the_raw_times_of_all_results_so_far(small_data, tmp_path):
    data, model = small_data.own, get_model("cinn")
    assert not model.predict(data[:3]).any()
    seconds = data.seconds.copy()
    seconds[5] = np.nan
    model.update(data.candidates[:100], seconds[:100])
    model.save(tmp_path / "m.zip")
    model = cinnpy.load_model(tmp_path / "m.zip")
    model.update(data.candidates[100:], seconds[100:])

    seconds[5] = np.nanmax(seconds)
    features = cinnpy.extract_features(data, "cinn").to_numpy()
    by_hand = xgboost.XGBRegressor(n_estimators=10).fit(features, 1e6 * seconds).predict(features)
    np.testing.assert_allclose(model.predict(data), -by_hand, rtol=1e-3)
    assert len(model.fit(data[:9]).seconds) == 9
