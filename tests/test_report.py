import cinnpy
from cinnpy.measure import Measurement
from cinnpy.measure.measurer import IN_TURNS


def test_a_report_names_the_winner_of_the_final_and_not_a_lucky_trial(tmp_path):
    with cinnpy.Tuner("relu:shape=999", model="random") as tuner:
        tuner.tell(batch := tuner.ask(2), [1.0, 2.0])
        tuner.add(batch[1], Measurement("ok", 3.0, (3.0,), method=f"9 {IN_TURNS}"), "repeat")
        cinnpy.write_report(cinnpy.Dataset.of(tuner.records), tmp_path / "r.html")
    assert "Our fastest: 3 s" in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_a_report_stands_alone_and_keeps_names_as_text(evaluation, small_data, tmp_path):
    (tmp_path / "t.csv").write_text("<script>,time\n<b>,1\n")
    for subject in (evaluation, small_data[:50], cinnpy.load_dataset(tmp_path / "t.csv")):
        cinnpy.write_report(subject, tmp_path / "r.html")
        page = (tmp_path / "r.html").read_text(encoding="utf-8")
        assert "data:image/png" in page and not any(
            text in page for text in ("<script>", "<b>", "<memory>", "http:", "https:")
        )
