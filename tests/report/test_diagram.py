from xml.etree import ElementTree

import jinja2

from reqward import Machine
from reqward.report.diagram import diagram


def test_each_move_has_an_arrow_and_names_stay_text():
    first = [{"when": "a and n < 2", "add": {"n": 1}}, {"when": "b", "to": "<b>", "reward": 0.5}]
    machine = Machine({"s": first, "<b>": [{"to": "success"}]}, counters={"n": 0})
    templates = jinja2.Environment(loader=jinja2.PackageLoader("reqward.report"), autoescape=True)
    page = templates.get_template("machine.html").render(diagram=(layout := diagram(machine)))
    svg = ElementTree.fromstring(page[page.index("<svg") :])
    assert [text.text for text in svg.iter("text")] == [
        "s (start, n = 0)",
        "a and n < 2: stay, n +1",
        "b: to <b>, pays 0.5",
        "otherwise: stay",
        "<b>",
        "otherwise: to success, pays 1",
        "success",
    ]
    assert [arrow.target.title for arrow in layout.arrows] == ["<b>", "success"]
    assert len(list(svg.iter("path"))) == 2
