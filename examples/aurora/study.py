"""The Aurora study of Reinfier's paper (Tables 3, 4 and 6 to 10), with every answer checked.

Usage: study.py NETWORK [SECONDS], where NETWORK is aurora_icml.onnx and SECONDS is each
question's time limit. That is not the paper's network, so the figures are not the paper's.
"""

import sys
from pathlib import Path

import numpy as np
from check import HISTORY, Checker, Claim, outside, paper_property

import reqward

HERE = Path(__file__).parent
GROUPS = {"i": "0::3", "l": "1::3", "r": "2::3"}
ORIGINALS = {11: (2, 2, 10), 12: (-0.7, 0.5, 1), 13: (0, 1.05, 1), 14: (0, 1.05, 1)}
INPUTS, LEVELS = [(0, 1, 1), (0, 1, 2), (0, 2, 1), (0, 2, 2)], [1, 0.1, 0.01, 0.001]
WIDE = {"i_high": 100, "l_high": 100}
# Each is (the paper's name, property, variables to search, other values, depth). Every state of
# property 9 lies in one box, so its first step says all.
BOUNDARIES = [
    ("9.d", 9, {"i_low": (1, 10, 3), "l_low": (1, 100, 0.1)}, WIDE, 1),
    ("7.a", 8, {"i": (-0.7, -0.5, 0.1), "l": (1, 20, 0.01)}, {"i_span": 0, "l_span": 0}, 2),
    ("11.a", 11, {"l": (1.5, 2.5, 0.5), "r": (6, 12, 0.01)}, {"reach": 0.005, "tolerance": 0.5}, 1),
    (
        "12.a",
        12,
        {"i": (-0.7, -0.5, 0.1), "l": (0, 5, 0.01)},
        {"reach": 0.005, "tolerance": 0.5, "r_high": 2},
        1,
    ),
]
EXAMINATIONS = [
    ("10.a", 10, {"r_low": (1, 100, 9)}, {}, 4),
    ("9.a", 9, {"r_low": (1, 100, 0.1)}, {}, 1),
    ("9.b", 9, {"limit": (1, 100, 0.1)}, {}, 1),
    ("9.c", 9, {"l_low": (1, 100, 0.1)}, {"l_high": 100}, 1),
]


class Study:
    def __init__(self, network, timeout):
        self.network, self.timeout, self.check = network, timeout, Checker(network)

    def original(self, number):
        at = ORIGINALS.get(number)
        return {"original": self.check.run(at * HISTORY)} if at else {}

    def ask(self, title, question, number=None, **settings):
        prop = number and HERE / f"phi{number}.drlp"
        answer = reqward.explain_network(
            question, self.network, prop, timeout=self.timeout, **settings
        )
        print(f"{title} ({answer['seconds']:.2f} s)", *answer["sentences"], sep="\n  ", flush=True)
        return answer

    def verdicts(self):
        found = {}
        for number in range(7, 15):
            given = self.original(number)
            answer = reqward.verify_network(
                self.network, HERE / f"phi{number}.drlp", variables=given
            )
            print(f"Property {number}: {answer.verdict} ({answer.seconds:.2f} s). {answer.reason}")
            claim, found[number] = (
                paper_property(number, steps=answer.depth, **given),
                answer.verdict,
            )
            if answer.counterexample:
                self.check.witnessed(claim, answer.counterexample.x)
            elif answer.verdict == "proven":
                self.check.proven(claim)
        return found

    def lines(self, question, name, number, search, given, depth):
        given = given | self.original(number)
        answer = self.ask(
            f"{question} {name}", question, number, search=search, variables=given, depth=depth
        )
        for line in answer["lines"]:

            def claim(value, values=given | line["values"]):
                return paper_property(number, steps=depth, **values, **{[*search][-1]: value})

            for stretch in line["stretches"]:
                if stretch["verdict"] == "proven":
                    for value in stretch["range"]:
                        self.check.proven(claim(value))
                elif stretch["witness"]:
                    self.check.witnessed(claim(stretch["range"][0]), stretch["witness"])
            for point in line["breakpoints"]:
                self.check.witnessed(claim(point["falsified"]), point["witness"])

    def nearest_safe_link(self):
        """Property 9 fails, so the witness is a proof, and the lower end rests on failures."""
        search = {"i_low": (0, 100), "l_low": (1, 100), "r_low": (2, 100)}
        answer = self.ask(
            "counterfactual 9.d",
            "counterfactual",
            9,
            search=search,
            variables=WIDE,
            depth=1,
            precision=1,
        )
        if answer["values"]:
            self.check.proven(paper_property(9, **WIDE, **answer["values"]))

    def nearest_stall(self):
        search, steps = dict.fromkeys("abc", (0, 1)), 3
        answer = self.ask(
            "counterfactual 7.a", "counterfactual", 7, search=search, method="fixed", depth=steps
        )
        claim, more = paper_property(7, steps=steps), self.check.sphere(answer["lower"])
        self.check.proven(claim._replace(low=claim.low - more, high=claim.high + more))
        if answer["witness"]:
            self.check.witnessed(
                paper_property(7, steps=steps, **answer["values"]), answer["witness"]
            )

    def nearest_flip(self, name, at):
        answer = self.ask(
            f"counterfactual {name}", "counterfactual", at=at * HISTORY, groups=GROUPS
        )
        sign, reach = np.sign(answer["at_output"][0]), self.check.sphere(answer["lower"])
        self.check.proven(Claim(at - reach, at + reach, lambda y: -sign * y))
        reach = np.array([answer["moves"][name] for name in GROUPS])
        assert np.linalg.norm(reach) <= answer["upper"]
        self.check.witnessed(Claim(at - reach, at + reach, lambda y: -sign * y), answer["witness"])

    def features(self, at, level):
        settings, before = {"at": at * HISTORY, "groups": GROUPS}, self.check.run(at * HISTORY)
        # float32 shifts `before`, which the bounds take as a real number, by less than this.
        rounding = 2e-6

        def claim(unit, radius, change):
            return Claim(at - radius * unit, at + radius * unit, outside(before, change))

        title, precision = f"importance at {at}, tolerance {level}", level / 1000
        answer = self.ask(title, "importance", tolerance=level, precision=precision, **settings)
        for unit, feature in zip(np.eye(3), answer["features"], strict=True):
            self.check.proven(claim(unit, feature["lower"], level + rounding))
            if feature["witness"]:
                self.check.witnessed(
                    claim(unit, feature["upper"], level - rounding), feature["witness"]
                )
        title, precision = f"sensitivity at {at}, radius {level}", level / 100
        answer = self.ask(title, "sensitivity", radius=level, precision=precision, **settings)
        for unit, feature in zip(np.eye(3), answer["features"], strict=True):
            self.check.proven(claim(unit, level, (feature["upper"] or np.inf) + rounding))
            self.check.witnessed(
                claim(unit, level, feature["lower"] - rounding), feature["witness"]
            )


def main(network, timeout=20):
    study = Study(network, float(timeout))
    study.verdicts()
    for question, cases in (("boundary", BOUNDARIES), ("intuitiveness", EXAMINATIONS)):
        for case in cases:
            study.lines(question, *case)
    study.nearest_safe_link()
    study.nearest_stall()
    study.nearest_flip("11.b", (0, 1, 1))
    study.nearest_flip("12.b", (-0.7, 0.5, 1))
    for at in INPUTS:
        for level in LEVELS:
            study.features(at, level)
    print(*(f"{count} {what}" for what, count in study.check.counts.items()), sep="\n")


if __name__ == "__main__":
    if not 2 <= len(sys.argv) <= 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
