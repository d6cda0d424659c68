import pytest
from support import HALVING, cli, linear_policy, saved, small_network

from reqward import explain_margins, explain_network, plot_explanation

PROPERTY = "-a <= x[0] <= a\n@Exp\ny[0] >= low\n"


@pytest.fixture
def net(tmp_path):
    saved(tmp_path / "p.drlp", PROPERTY)
    return saved(tmp_path / "net.onnx", small_network())


def test_a_counterfactual_as_json_with_a_plot(net, tmp_path):
    """Near the origin y = 7 x0 + 3 x1 - 1, which is -2 at the point."""
    command = ["explain", "counterfactual", net, "--at", "-0.1,-0.1", "--norm", "inf", "--plot"]
    done = cli(*command, "--json", cwd=tmp_path)
    assert done.returncode == 0
    assert done.json["lower"] <= 0.2 <= done.json["upper"] <= done.json["lower"] + 1e-3
    assert done.json["witness"] == pytest.approx([0.1, 0.1], abs=1e-3)
    assert (tmp_path / "explanation.png").read_bytes().startswith(b"\x89PNG")
    assert "already exists" in cli(*command, cwd=tmp_path).stderr


@pytest.mark.parametrize(
    ("words", "status", "text"),
    [
        ("breakpoints p.drlp --var low=-9:0:0.01:binary --set a=1", 0, "until low reaches -6.5"),
        ("importance --at 0,0 --group all=x0,x1 --bound x0=:1", 0, "all must change by 0."),
        ("intuitiveness --at -1,0 --radius 9 --levels -1", 1, "x1 from -9 to 9 is not intuitive"),
        ("counterfactual --at 0,0 --precision 1e-12", 3, "rounding band"),
        ("counterfactual --at 0,zero", 2, 'cannot read --at "0,zero"'),
        ("boundary --at 0,0 --plot map.gif", 2, "must end in .png"),
    ],
)
def test_sentences_and_statuses(net, words, status, text):
    question, *rest = words.split()
    done = cli("explain", question, net, *rest, cwd=net.parent)
    assert done.returncode == status
    assert text in done.stdout + done.stderr


def test_every_kind_of_answer_can_be_drawn(net, tmp_path):
    questions = ("sensitivity", "importance", "intuitiveness", "boundary")
    search, prop = {"a": (0, 1, 0.5), "low": (-8, 0)}, tmp_path / "p.drlp"
    answers = {question: explain_network(question, net, at=[0, 0]) for question in questions}
    answers["lines"] = explain_network("boundary", net, prop, search=search)
    halving = saved(tmp_path / "halving.yaml", HALVING)
    answers["margins"] = explain_margins(halving, linear_policy(-0.5), precision=0.5)
    for name, answer in answers.items():
        plot_explanation(answer, path := tmp_path / f"{name}.svg")
        assert {"lines": "breakpoint", "margins": "start set"}.get(name, "x1") in path.read_text()
