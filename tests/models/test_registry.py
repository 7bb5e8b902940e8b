"""Models of a user's own that save and load themselves."""

import pytest

import cinnpy
from cinnpy.models import get_model, registry


class Constant:
    def __init__(self):
        self.value = None

    def update(self, candidates, seconds):
        pass

    def predict(self, candidates):
        return [self.value] * len(candidates)

    def load(self, path):
        self.value = float(path.read_text())


class Other(Constant):
    pass


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "MODELS", dict(registry.MODELS))
    (tmp_path / "m.txt").write_text("3")
    return tmp_path / "m.txt"


def test_a_strange_file_goes_to_the_one_class_that_can_load(file):
    with pytest.raises(cinnpy.InputError, match="If a plugin saved it"):
        get_model(file)
    cinnpy.register_model(Constant)
    assert get_model(file).value == 3
    assert get_model("pretrained-cpu").fitted
    file.write_text("three")
    with pytest.raises(cinnpy.InputError, match=r"Constant\.load cannot read"):
        get_model(file)


def test_among_several_classes_one_must_be_named(file):
    cinnpy.register_model(Constant), cinnpy.register_model(Other)
    with pytest.raises(cinnpy.InputError, match="name one, as in Constant:"):
        get_model(file)
    assert type(get_model(f"Other:{file}")) is Other
