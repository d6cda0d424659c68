"""Second-order terms, which make an affine form a polynomial zonotope of degree 2.

Each product of two start symbols, e_i e_j or 2 e_i^2 - 1, lies in [-1, 1] and so can be one more
symbol. Linear operations need not know. Products and curves put their quadratic part there, and
not into a new error, so it can cancel and contract with the loop.

The n paired symbols come first, then the n squares, then e_i e_j for i < j.
"""

from __future__ import annotations

from reqward.native.compiler import jit
from reqward.sets.arena import as_floats, set_term, term
from reqward.sets.layout import MARGIN, AffineForm, Space


@jit
def paired_symbols(count: int) -> int:
    """Return how many symbols `count` paired ones take, with their squares and products."""
    return count * (count + 3) // 2


@jit
def parts(s: Space, x: AffineForm, origin: float) -> tuple[float, float]:
    """Return bounds on |p| and |q|, where x - origin = p + q and p is the part in the paired
    symbols."""
    paired = 0.0
    for i in range(s.paired):
        paired += abs(term(x, i))
    return paired, x.spread * (1 + MARGIN) - paired + x.slack + abs(x.centre - origin)


@jit
def add_product(s: Space, z: AffineForm, factor: float, x: AffineForm, y: AffineForm) -> None:
    """Add to z the factor times the product of x's and y's parts in the paired symbols:

    sum_i x_i y_i (1 + (2 e_i^2 - 1)) / 2 + sum_(i<j) (x_i y_j + x_j y_i) e_i e_j.
    """
    count, place = s.paired, 2 * s.paired
    last = paired_symbols(count) - 1
    set_term(s, z, last, term(z, last))
    terms = as_floats(z.terms)
    for i in range(count):
        p, q = factor * term(x, i), factor * term(y, i)
        z.centre += p * term(y, i) / 2
        terms[count + i] += p * term(y, i) / 2
        for j in range(i + 1, count):
            terms[place] += p * term(y, j) + q * term(x, j)
            place += 1
    z.slack += MARGIN * abs(factor) * x.spread * y.spread
