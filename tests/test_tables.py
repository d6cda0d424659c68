import csv

import pytest

from reqward.tables import write_csv


def test_text_stays_text_and_numbers_stay_numbers(tmp_path):
    cells = ["=1+1", " @x", "-a", "+1", "\tb", 'a,"b"\nc', "é", -1.5, None]
    write_csv(tmp_path / "t.csv", ["=name"], [cells])
    with (tmp_path / "t.csv").open(newline="", encoding="utf-8") as stream:
        assert list(csv.reader(stream)) == [
            ["'=name"],
            ["'=1+1", "' @x", "'-a", "'+1", "'\tb", 'a,"b"\nc', "é", "-1.5", ""],
        ]


def test_a_failure_part_way_leaves_the_old_table(tmp_path):
    write_csv(tmp_path / "t.csv", ["a"], [[1]])
    with pytest.raises(ZeroDivisionError):
        write_csv(tmp_path / "t.csv", ["a"], ([1 / n] for n in (1, 0)))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["a\n1\n"]
