"""Small files that ask for much: each is read just inside its limit, and refused beyond it."""

import gzip
import resource
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from samples import MAP, SAMPLES, STAGES, VNNLIB, with_neighbours
from support import HALVING, drlp, linear_policy, small_network, task

from reqward import InputError, files, prove_policy, verify_network
from reqward.policy.file import Policy


@pytest.fixture(autouse=True)
def _two_more_gigabytes():
    before = resource.getrlimit(resource.RLIMIT_AS)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + 2**31, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, before)


@pytest.fixture
def read(tmp_path):
    def read(kind, text):
        (path := with_neighbours(tmp_path) / SAMPLES[kind].file).write_text(text, "utf-8")
        return SAMPLES[kind].read(path)

    return read


def nested(form, core, depth):
    before, after = form.split("{}")
    return before * depth + core + after * depth


def dynamics(expression):
    return HALVING.replace("x + u", f'"{expression}"')


def aliased(count):
    return HALVING + f"env: {{id: a, kwargs: {{a: [&a {'a' * 1000}{', *a' * count}]}}}}"


def lists(depth):
    return "a = 1\n" + "a = [a]\n" * depth + "@Exp\ny[0] > 0"


def brackets(depth):
    return SAMPLES["world"].text + f"(deffunction f () {nested('(+ 1 {})', '1', depth - 1)})"


BRIEF = ("  next", "  period: 0.001\n  next")
# The kind of file, how to write one of a size, a size that is read, and one that is not.
EDGES = {
    "aliased text": ("task", aliased, 500, 530),
    "expression": ("task", lambda n: dynamics(nested("-{}", "x", n)), 150, 151),
    "written out": ("task", lambda n: dynamics(nested("hypot({}, u)", "x", n)), 66, 67),
    "horizon": ("task", lambda n: HALVING.replace("n: 6", f"n: {n}"), 10**6, 10**6 + 1),
    "stack": ("task", lambda n: HALVING + f"stack: {n}", 64, 65),
    "envs": ("task", lambda n: HALVING + f"train: {{envs: {n}}}", 1024, 1025),
    "weights": ("task", lambda n: HALVING + f"train: {{net: {[4096] * n}}}", 4, 5),
    "range": ("task", lambda n: HALVING.replace("[-1, 1]", f"[-{n}, {n}]"), 8e307, 9e307),
    "reward": ("stages", lambda n: STAGES.replace("-0.1", str(n)), 1e30, 8e307),
    "lists": ("drlp", lists, 20, 21),
    "terms": ("drlp", lambda n: f"a = range({n})\n@Exp\ny[0] > 0", 299_999, 300_000),
    "combinations": ("drlp", lambda n: f"_a = range({n})\n@Exp\ny[0] > a", 3, 10_001),
    "levels": ("vnnlib", lambda n: VNNLIB + f"(assert {nested('(not {})', 'true', n)})", 59, 60),
    "line": ("log", lambda n: f"x,u\n1,{'0' * (n - 3)}\n", 2**20, 2**20 + 1),
    "origin": ("map", lambda n: MAP.replace("1.5", str(n)), 9e7, 1e20),
    "brackets": ("world", brackets, 200, 201),
}


@pytest.mark.parametrize("name", EDGES)
def test_a_limit_is_where_the_manual_puts_it(name, read):
    kind, write, inside, beyond = EDGES[name]
    read(kind, write(inside))
    with pytest.raises(InputError, match=r"limit|less than|too wide|over 10,000"):
        read(kind, write(beyond))


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        ("task", dynamics(nested("(0 < {} + 1 < 9)", "x", 40)), "middle of another"),
        ("task", 'description: "\\UFFFFFFFF"', "not valid YAML"),
        ("task", HALVING.replace("  action", "\taction"), ":5: this line has a tab"),
        ("task", HALVING.replace("action: ", "action:\xa0"), ":5: this line has a no-break"),
        ("task", HALVING.replace("1.5", "1.5 during [1e307, 9e307]").replace(*BRIEF), "no step"),
        ("vnnlib", "()" * 4_000_001, "4,000,000 brackets"),
        ("vnnlib", VNNLIB + f"(assert (> Y_0 {'1' * 10**6}x))", "neither a number"),
        ("instances", 'net.onnx,p.vnnlib,"1,200"', ':1: the time limit "1,200" may have'),
        ("instances", "net.onnx;p.vnnlib;1.200", "thousands separator"),
        ("instances", f"net.onnx,{'a' * 300},1", "there is no file"),
        ("map", MAP.replace("ring", "a" * 300), "cannot read"),
        ("induction", "[" * 10**5, "not valid JSON"),
        ("induction", "9" * 5000, "not valid JSON"),
    ],
    ids=lambda value: value[:24],
)  # fmt: skip
def test_what_once_hung_crashed_or_misled_is_explained(kind, text, message, read):
    with pytest.raises(InputError, match=message):
        read(kind, text)


def test_values_are_counted_before_they_are_built(read, monkeypatch):
    monkeypatch.setattr("reqward.task.document.MAX_VALUES", 50)
    monkeypatch.setattr(files, "MAX_JSON_VALUES", 50)
    for kind in ("task", "induction"):
        with pytest.raises(InputError, match="file is over the limit of 50 values"):
            read(kind, str([0] * 200))


@pytest.mark.parametrize(("kind", "name"), [("task", "t.yaml.gz"), ("log", "l.csv.gz")])
def test_eight_gigabytes_in_a_small_archive_are_never_unpacked(kind, name, tmp_path):
    (tmp_path / name).write_bytes(gzip.compress(b"1" * 2**21) * 4096)
    with pytest.raises(InputError, match="limit of 1 MB"):
        SAMPLES[kind].read(tmp_path / name)


def test_named_terms_are_shared_and_never_written_out():
    terms = ", ".join(f"a{n + 1}: (a{n} + a{n}) / 2" for n in range(60))
    text = dynamics("a60 + u").replace("  next", f"  let: {{a0: x, {terms}}}\n  next")
    assert prove_policy(task(text), linear_policy(-0.5)).verdict == "proven"


def test_combinations_past_the_time_limit_are_left_unknown():
    many = drlp("_a = range(200)\n@Pre\n0 <= x[0] <= 1\n@Exp\ny[0] > -100 - a")
    answer = verify_network(small_network(), many, timeout=1e-9)
    assert (answer.verdict, len(answer.combinations)) == ("unknown", 200)
    left = {(c["verdict"], c["depth"], c["reason"]) for c in answer.combinations[1:]}
    assert left == {("unknown", 0, "the time limit was reached")}


def graph(nodes, width, **constants):
    ends = [helper.make_tensor_value_info("x", TensorProto.FLOAT, (1, width))]
    output = [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)]
    stored = [numpy_helper.from_array(np.array(value), name) for name, value in constants.items()]
    nodes = [helper.make_node(op, inputs, [out], **more) for op, inputs, out, more in nodes]
    whole = helper.make_graph(nodes, "graph", ends, output, stored)
    opset = [helper.make_opsetid("", 13)]
    return helper.make_model(whole, opset_imports=opset, ir_version=8).SerializeToString()


_NAMES = ["x", *map(str, range(40)), "y"]
_FILLED = [("ConstantOfShape", ["s"], "c", {}), ("Add", ["x", "c"], "y", {})]
BOMBS = {
    "input": graph([("Relu", ["x"], "y", {})], 10**6 + 1),
    "constant": graph(_FILLED, 2, s=[3 * 10**8, 1]),
    "expand": graph([("Expand", ["x", "s"], "y", {})], 2, s=[10**6, 2]),
    "outer": graph([("Transpose", ["x"], "t", {}), ("Add", ["x", "t"], "y", {})], 10**5),
    "doubling": graph([("Concat", [a, a], b, {"axis": 1}) for a, b in pairwise(_NAMES)], 2),
}


@pytest.mark.parametrize("name", BOMBS)
def test_a_small_graph_cannot_ask_for_a_huge_tensor(name):
    with pytest.raises(InputError, match=r"over the limit of 1,000,000|Available memory"):
        _ = Policy(BOMBS[name]).network
