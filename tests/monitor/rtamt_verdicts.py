"""Run by a Python that has RTAMT: reads [formula, xs, ys] lists, and prints whether each holds."""

import json
import sys

import rtamt


def holds(formula, xs, ys):
    spec = rtamt.StlDiscreteTimeSpecification()
    for variable in "xy":
        spec.declare_var(variable, "float")
    spec.spec = formula
    spec.parse()
    return spec.evaluate({"time": list(range(len(xs))), "x": xs, "y": ys})[0][1] > 0


if __name__ == "__main__":
    print(json.dumps([holds(*case) for case in json.load(sys.stdin)]))
