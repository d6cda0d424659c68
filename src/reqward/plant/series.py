"""The Taylor coefficients of an ode's solution, x(t) = sum_k x_k t^k, as expression trees.

They come from Taylor-mode automatic differentiation (Moore, 1966). For x' = f(x), a product, and a
smooth function v of the arguments a:

    x_k = f(x)_(k-1) / k,
    (a b)_k = sum_(j=0..k) a_j b_(k-j),
    v_k = sum_a sum_(j=1..k) (j / k) a_j (dv/da)_(k-j).

A piecewise operation takes the coefficients of its active branch.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, reduce

from reqward.expr.functions import TREES
from reqward.expr.program import Program, needed
from reqward.expr.tree import CONDITIONS, Expr, call, name, number, read
from reqward.plant.model import Plant

_ZERO, _ONE = number(0), number(1)
_STAIRS = ("sign", "floor", "ceil")


def _quotient(a: Expr | float, b: Expr) -> Expr:
    return call("div", a, b)


def _square(a: Expr) -> Expr:
    return call("pow", a, 2)


def _power_partials(value: Expr, base: Expr, exponent: Expr) -> list[Expr]:
    if exponent.op == "number" and exponent.number.is_integer():
        lower = {1: _ONE, 2: base}.get(int(exponent.number), call("pow", base, exponent.number - 1))
        return [lower * exponent if exponent.number else _ZERO, _ZERO]
    return [_quotient(exponent * value, base), value * call("log", base)]


def _atan2_partials(_: Expr, y: Expr, x: Expr) -> list[Expr]:
    return [_quotient(top, _square(x) + _square(y)) for top in (x, call("neg", y))]


# The partial derivatives of each smooth operation, from its value and its arguments.
_PARTIALS: dict[str, Callable[..., list[Expr]]] = {
    "div": lambda v, _, b: [_quotient(1, b), call("neg", _quotient(v, b))],
    "pow": _power_partials,
    "atan2": _atan2_partials,
    "tan": lambda v, _: [_square(v) + 1],
    **{op: lambda v, a, tree=tree: [tree(a, v)] for op, tree in TREES.items()},
}


class Series:
    """The series of one plant up to an `order`, as four programs.

    - `held` gives the terms that are constant over a period. The others read them as "held", and
      read the state, followed by the disturbances, as "true". Disturbances count as constant.
    - `start` gives x_1 of every state, then x_2, and so on, below `order`.
    - `rest` gives the same up to `order`; then `kinks` flags, of the branches of abs, min and max;
      and then the flags of the jumps. The coefficients from x_3 on describe a run only while
      every flag is constant, and x_2 only while those of the jumps are.
    - `deviation` gives the Jacobian of the rates times a direction, which follows the state and
      the disturbances in "true".
    """

    def __init__(self, plant: Plant, order: int) -> None:
        self._size, moving = len(plant.dynamics), plant.state[: len(plant.dynamics)]
        self._inputs = self._size + len(plant.disturbances)
        self._nodes: dict[str, Expr] = {}  # one operation each, on names and numbers
        self._names: dict[Expr, Expr] = {}
        self._meanings: dict[str, Expr] = {}
        self._moving = set[Expr]()
        self._held: dict[Expr, Expr] = {}
        self.written: dict[Expr, Expr] = {}  # the plant's tree that a name stands for
        self._coefficients: dict[tuple[Expr, int], Expr] = {}
        self._directional = False
        for position, identifier in enumerate([*moving, *plant.disturbances]):
            self._meanings[identifier] = self._named(read("true", position))
            self._moving.add(self._meanings[identifier])
        for identifier in needed(plant.definitions, plant.dynamics):
            if identifier not in self._meanings and self._moves(plant.definitions[identifier]):
                self._meanings[identifier] = self._flat(plant.definitions[identifier])
        self._rates = [self._flat(tree) for tree in plant.dynamics]
        kinks, jumps = self._flags()
        self.kinks = len(kinks)
        terms, nodes = [], [n for n in self._nodes if self._nodes[n].op not in CONDITIONS]
        for k in range(1, order + 1):
            for identifier in nodes:  # in order, so that no recursion runs deep
                self._coefficient(name(identifier), k - 1)
            terms += [self._coefficient(self._meanings[n], k) for n in moving]
        self.held = Program(("true", "action"), plant.definitions, tuple(self._held))
        self.start = Program(("true", "held"), self._nodes, tuple(terms[: -self._size]))
        self.rest = Program(("true", "held"), self._nodes, (*terms, *kinks, *jumps))
        self._coefficients, self._directional = {}, True
        for identifier in nodes if plant.disturbances else ():
            self._coefficient(name(identifier), 1)
        changes = (self._coefficient(rate, 1) for rate in self._rates if plant.disturbances)
        self.deviation = Program(("true", "held"), self._nodes, tuple(changes))

    def _moves(self, tree: Expr) -> bool:
        return any(identifier in self._meanings for identifier in tree.names())

    def _named(self, node: Expr) -> Expr:
        if node not in self._names:
            self._names[node] = name(f"${len(self._nodes)}")
            self._nodes[self._names[node].name] = node
            if self._moving.intersection(node.args):
                self._moving.add(self._names[node])
        return self._names[node]

    def _flat(self, tree: Expr) -> Expr:
        """Name every operation of one of the plant's trees."""
        if tree.op == "number":
            return tree
        if not self._moves(tree):
            return self._named(self._held.setdefault(tree, read("held", len(self._held))))
        if tree.op == "name":
            return self._meanings[tree.name]
        args, first = [self._flat(arg) for arg in tree.args], len(self._nodes)
        if tree.op == "clip":
            result = self._inner(call("min", call("max", *args[:2]), args[2]))
        elif tree.op in ("min", "max"):
            result = reduce(lambda a, b: self._named(call(tree.op, a, b)), args)
        else:
            result = self._named(call(tree.op, *args))
        self.written |= {name(f"${n}"): tree for n in range(first, len(self._nodes))}
        return result

    def _inner(self, tree: Expr) -> Expr:
        """Name every operation of a tree over our own names."""
        return self._named(tree.map(self._inner)) if tree.args else tree

    def _branches(self, node: Expr) -> tuple[Expr, ...]:
        """Return a piecewise operation as (condition, if it holds, if not)."""
        a, b = node.args[0], node.args[-1]
        parts = {
            "abs": (call("ge", a, 0), a, call("neg", a)),
            "max": (call("ge", a, b), a, b),
            "min": (call("le", a, b), a, b),
        }
        return tuple(map(self._inner, parts.get(node.op, node.args)))

    def _flags(self) -> tuple[list[Expr], list[Expr]]:
        """Return trees that stay constant while no kink is crossed, and while no jump is."""
        kinks, jumps = [], []
        for identifier, node in list(self._nodes.items()):
            if name(identifier) not in self._moving:
                continue
            if node.op in ("abs", "max", "min"):
                kinks.append(call("where", self._branches(node)[0], 1, 0))
            elif node.op == "where" and node.args[0] in self._moving:
                jumps.append(call("where", node.args[0], 1, 0))
            elif node.op in _STAIRS:
                jumps.append(name(identifier))
            elif node.op == "mod":
                jumps.append(call("floor", _quotient(*node.args)))
            elif node.op == "atan2":  # it jumps on the half-line y = 0, x <= 0
                y, x = node.args
                away = call("or", call("gt", x, 0), call("gt", y, 0), call("lt", y, 0))
                jumps.append(call("where", away, 1, float("nan")))
        return kinks, jumps

    def _coefficient(self, value: Expr, k: int) -> Expr:
        """Return the k-th coefficient of a named value."""
        if k == 0 or value not in self._moving:
            return _ZERO if k else value
        if (value, k) not in self._coefficients:
            self._coefficients[value, k] = self._inner(
                self._derive(value, self._nodes[value.name], k)
            )
        return self._coefficients[value, k]

    def _derive(self, value: Expr, node: Expr, k: int) -> Expr:
        """Return the k-th coefficient of `value`, which names `node`, from lower ones."""
        term, args = self._coefficient, node.args
        match node.op:
            case "read":  # x' = f(x)
                place = int(node.path[1])  # type: ignore[arg-type]
                if self._directional:
                    return read("true", self._inputs + place)
                rate = term(self._rates[place], k - 1) if place < self._size else _ZERO
                return _sum_of_products([(1 / k, rate, _ONE)])
            case "add" | "sub" | "neg":
                signs = {"sub": [1, -1], "neg": [-1]}.get(node.op, [1] * len(args))
                return _sum_of_products(
                    [(s, term(a, k), _ONE) for s, a in zip(signs, args, strict=True)]
                )
            case "mul":
                return _sum_of_products(
                    [(1, term(args[0], j), term(args[1], k - j)) for j in range(k + 1)]
                )
            case "abs" | "max" | "min" | "where":
                condition, a, b = self._branches(node)
                return call("where", condition, term(a, k), term(b, k))
            case "mod":
                stair = self._inner(call("floor", _quotient(*args)))
                return _sum_of_products(
                    [(1, term(args[0], k), _ONE), (-1, stair, term(args[1], k))]
                )
            case op if op in _STAIRS:
                return _ZERO
        # v' = sum over the arguments a of (dv/da) a'
        partials = zip(args, _PARTIALS[node.op](value, *args), strict=True)
        moving = [(arg, self._inner(partial)) for arg, partial in partials if arg in self._moving]
        steps = range(1, k + 1)
        return _sum_of_products(
            [(j / k, term(a, j), term(s, k - j)) for a, s in moving for j in steps]
        )


def series_of(plant: Plant, order: int) -> Series:
    """Return the series, which is worked out once for the same equations."""
    return _cached_series(_Equations(plant.sha256, plant.state, plant), order)


@dataclass(frozen=True)
class _Equations:
    sha256: str
    state: tuple[str, ...]
    plant: Plant = field(compare=False)


@lru_cache(maxsize=4)
def _cached_series(equations: _Equations, order: int) -> Series:
    return Series(equations.plant, order)


def _sum_of_products(products: list[tuple[float, Expr, Expr]]) -> Expr:
    """Return the sum of factor * a * b, with equal products gathered and zeros left out."""
    factors: dict[tuple[Expr, ...], float] = {}
    for factor, *pair in products:
        if _ZERO not in pair:
            key = tuple(sorted((x for x in pair if x != _ONE), key=str))
            factors[key] = factors.get(key, 0) + factor
    parts = []
    for key, factor in factors.items():
        product = call("mul", *key) if key[1:] else key[0] if key else _ONE
        parts.append(call("neg", product) if factor == -1 else factor * product)
    return call("add", *parts) if parts[1:] else parts[0] if parts else _ZERO
