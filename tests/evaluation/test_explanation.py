import numpy as np
import pytest

import cinnpy


def test_contributions_add_up_to_the_difference(small_data):
    explanation = cinnpy.explain(*small_data.ok.candidates[:2])
    assert explanation.features["effect"].sum() == pytest.approx(
        np.diff(explanation.scores)[0], abs=1e-4
    )
    assert "&lt;math.h&gt;" in explanation._repr_html_()
