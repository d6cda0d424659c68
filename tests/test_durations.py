from durations import quick_tier


def test_the_quick_tier_has_new_tests_and_one_of_every_package():
    seconds = {
        "tests/train/test_a.py::test_slow": 9.0,
        "tests/train/test_a.py::test_less_slow": 2.0,
        "tests/expr/test_a.py::test_slow": 1.0,
        "tests/journeys/test_a.py::test_slow": 5.0,  # which is of no package
    }
    assert quick_tier({*seconds, "tests/expr/test_a.py::test_new"}, seconds) == {
        "tests/train/test_a.py::test_less_slow",
        "tests/expr/test_a.py::test_new",
    }
