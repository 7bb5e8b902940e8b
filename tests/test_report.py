import cinnpy


def test_a_report_stands_alone_and_keeps_names_as_text(evaluation, small_data, tmp_path):
    (tmp_path / "t.csv").write_text("<script>,seconds\n<b>,1\n")
    for subject in (evaluation, small_data[:50], cinnpy.load_dataset(tmp_path / "t.csv")):
        cinnpy.write_report(subject, tmp_path / "r.html")
        page = (tmp_path / "r.html").read_text(encoding="utf-8")
        assert "data:image/png" in page and not any(
            text in page for text in ("<script>", "<b>", "<memory>", "http:", "https:")
        )
