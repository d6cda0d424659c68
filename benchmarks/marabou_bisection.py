"""Answers explain.py's questions by bisection over Marabou. Runs in Marabou's own environment.

Usage: marabou_bisection.py QUESTIONS.json ANSWERS.json. It is generous to Marabou: only the time
inside its solver counts, and every solution moves the search straight to that solution's level.
"""

import json
import math
import sys
import time
from pathlib import Path

from maraboupy import MarabouCore as core

LIMIT = 10  # seconds for one call


class Query:
    def __init__(self, layers, box):
        self.query, self.count = core.InputQuery(), 0
        self.x = values = [self.variable(*ends) for ends in box]
        for position, item in enumerate(self.x):
            self.query.markInputVariable(item, position)
        for weight, bias, relu in layers:
            sums = [self.variable() for _ in bias]
            for z, row, constant in zip(sums, weight, bias, strict=True):
                self.add([*zip(row, values, strict=True), (-1, z)], -constant, core.Equation.EQ)
            values = [self.variable(0) for _ in sums] if relu else sums
            for z, h in zip(sums, values, strict=True) if relu else ():
                core.addReluConstraint(self.query, z, h)
        self.y = values
        for position, item in enumerate(self.y):
            self.query.markOutputVariable(item, position)

    def variable(self, low=None, high=None):
        self.query.setNumberOfVariables(self.count + 1)
        if low is not None:
            self.query.setLowerBound(self.count, low)
        if high is not None:
            self.query.setUpperBound(self.count, high)
        self.count += 1
        return self.count - 1

    def add(self, terms, limit, kind=core.Equation.LE):
        equation = core.Equation(kind)
        for coefficient, item in terms:
            equation.addAddend(coefficient, item)
        equation.setScalar(limit)
        self.query.addEquation(equation)

    def solve(self, cost):
        options = core.Options()
        options._verbosity, options._timeoutInSeconds = 0, LIMIT
        cpu, wall = time.process_time(), time.perf_counter()
        word, values, _ = core.solve(self.query, options, "")
        cost["cpu"] += time.process_time() - cpu
        cost["wall"] += time.perf_counter() - wall
        cost["calls"] += 1
        if word not in ("sat", "unsat"):
            raise TimeoutError
        return values if word == "sat" else None


def around(question, radius):
    free = question["free"]
    return [(v - radius, v + radius) if i in free else (v, v) for i, v in enumerate(question["at"])]


def moved_by(question, level, cost):
    """Return minus a change of at least -level, if some output can move so far."""
    for item, before in enumerate(question["output"]):
        for sign in (1, -1):
            query = Query(question["layers"], around(question, question["radius"]))
            query.add([(sign, query.y[item])], level + sign * before)
            if values := query.solve(cost):
                return sign * (values[query.y[item]] - before)
    return None


def flipped_within(question, level, cost):
    """Return a distance of at most `level` at which another output is the largest."""
    at, outputs = question["at"], question["output"]
    chosen = outputs.index(max(outputs))
    for other in set(range(len(outputs))) - {chosen}:
        query = Query(question["layers"], around(question, level))
        query.add([(1, query.y[chosen]), (-1, query.y[other])], 0)
        if question["norm"] == "1":
            sizes = [query.variable(0, level) for _ in at]
            for size, item, value in zip(sizes, query.x, at, strict=True):
                for sign in (1, -1):
                    query.add([(sign, item), (-1, size)], sign * value)
            query.add([(1, size) for size in sizes], level)
        if values := query.solve(cost):
            steps = [abs(values[item] - value) for item, value in zip(query.x, at, strict=True)]
            return sum(steps) if question["norm"] == "1" else max(steps)
    return None


def bisect(question):
    """Step outwards fourfold until the answer is enclosed, then halve."""
    cost = {"cpu": 0.0, "wall": 0.0, "calls": 0, "finished": True}
    sensitivity, precision = question["question"] == "sensitivity", question["precision"]
    reaches = moved_by if sensitivity else flipped_within
    lower, upper = (-math.inf, 0.0) if sensitivity else (0.0, math.inf)
    try:
        while upper - lower > precision and lower < question["radius"]:
            level = (lower + upper) / 2
            if lower == -math.inf:
                level = 4 * min(upper, -precision)
            elif upper == math.inf:
                level = min(4 * max(lower, precision), question["radius"])
            found = reaches(question, level, cost)
            lower, upper = (level, upper) if found is None else (lower, min(found, level))
    except TimeoutError:
        cost["finished"] = False
    return cost | {"ends": [-upper, -lower] if sensitivity else [lower, upper]}


if __name__ == "__main__":
    source, target = map(Path, sys.argv[1:])
    target.write_text(json.dumps([bisect(question) for question in json.loads(source.read_text())]))
