import pytest

from reqward.study.plan import bundled_studies, load_study
from reqward.task.load import parse_task


@pytest.mark.parametrize("name", bundled_studies())
def test_a_bundled_study_loads_with_one_budget_for_each_task(name):
    cells = load_study(name).experiments
    assert len({(cell.task, cell.steps) for cell in cells}) == len({cell.task for cell in cells})


def test_the_papers_walker_trains_on_the_near_goal_and_is_judged_on_the_far_one():
    cell = next(cell for cell in load_study("hprs-paper").experiments if cell.task == "walker")
    training, final = (parse_task(variant.text) for variant in (cell.training, cell.evaluation))
    assert (training.train.algorithm, training.train.hold, training.horizon) == ("sac", 1, 500)
    assert [str(t.requirements[1].condition) for t in (training, final)] == [
        "x >= 27.7",
        "x >= 55.4",
    ]
    assert final.horizon == 1000


def test_the_papers_protocol_takes_none_of_the_examples_shortcuts():
    tasks = [parse_task(cell.training.text) for cell in load_study("hprs-paper").experiments]
    assert {(t.reward.comfort, t.train.caution, t.train.hold) for t in tasks} == {(True, None, 1)}
