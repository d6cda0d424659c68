"""A bump allocator for forms and for the tape."""

from __future__ import annotations

from reqward.native.compiler import at, jit, viewing
from reqward.native.lanes import every
from reqward.native.memory import CACHE_LINE, LANES, WORD, Floats, Ints, Rows, fields
from reqward.sets.layout import AffineForm, Forms, Space, TapeEntry

as_floats, as_ints, as_rows = viewing(Floats), viewing(Ints), viewing(Rows)
as_forms, as_form, as_tape_entry = viewing(Forms), viewing(AffineForm), viewing(TapeEntry)
_FORM_WORDS, _ENTRY_WORDS = len(fields(AffineForm)), len(fields(TapeEntry))
assert _FORM_WORDS * WORD % CACHE_LINE == 0  # so that new rows can follow a form's own


@jit
def allocate(s: Space, words: int) -> int:
    """Return the address of new memory. If there is none left, the whole call ends."""
    address = s.top
    s.top += (words * WORD + CACHE_LINE - 1) & -CACHE_LINE
    if s.top > s.end:
        raise MemoryError
    return address


@jit
def rows_for(symbols: int) -> int:
    """Return how many rows of LANES hold so many numbers."""
    return (symbols + LANES - 1) // LANES


@jit
def zero_rows(s: Space, count: int) -> Rows:
    rows = as_rows(allocate(s, count * LANES))
    for i in range(count):
        rows[i] = every(0.0)
    return rows


@jit
def zeros(s: Space, count: int) -> Floats:
    return as_floats(zero_rows(s, rows_for(count)))


@jit
def new_forms(s: Space, count: int) -> Forms:
    return as_forms(allocate(s, count))


@jit
def blank_form(s: Space, rows: int) -> AffineForm:
    """Return a form that is all zeros, but for its terms, which are not set."""
    z = as_form(allocate(s, _FORM_WORDS + rows * LANES))
    for i in range(_FORM_WORDS):
        as_ints(z)[i] = 0
    z.rows, z.terms = rows, as_rows(at(z, 1))
    return z


@jit
def set_term(s: Space, z: AffineForm, symbol: int, value: float) -> None:
    """Set a symbol's coefficient. z must be the latest allocation, so that it can grow in place."""
    if symbol >= z.rows * LANES:
        zero_rows(s, symbol // LANES + 1 - z.rows)
        z.rows = symbol // LANES + 1
    as_floats(z.terms)[symbol] = value


@jit
def term(x: AffineForm, symbol: int) -> float:
    return as_floats(x.terms)[symbol] if symbol < x.rows * LANES else 0.0


@jit
def copied(s: Space, x: AffineForm) -> AffineForm:
    """Return a copy of x that is not on the tape and has no guard."""
    z = blank_form(s, x.rows)
    z.centre, z.slack, z.low, z.high, z.spread = x.centre, x.slack, x.low, x.high, x.spread
    for i in range(x.rows):
        z.terms[i] = x.terms[i]
    return z


@jit
def compact(s: Space, forms: Forms, count: int, mark: int) -> None:
    """Free all that was allocated since `mark`, except these forms, which are moved down to it.

    Nothing is freed while a tape is recorded, or if less than half would be.
    """
    needed = 0
    for i in range(count):
        needed += (_FORM_WORDS + forms[i].rows * LANES) * WORD
    if s.taping or s.top - mark < 2 * needed:
        return
    for i in range(count):
        forms[i] = copied(s, forms[i])
    s.top = mark
    for i in range(count):
        forms[i] = copied(s, forms[i])


@jit
def push_entry(s: Space, kind: int, words: int) -> TapeEntry:
    """Add an entry of so many words to the tape."""
    entry = as_tape_entry(allocate(s, words))
    entry.kind, entry.previous, s.tape = kind, s.tape, entry
    return entry


@jit
def record_operation(
    s: Space,
    kind: int,
    z: AffineForm,
    a: float,
    x: AffineForm,
    b: float,
    y: AffineForm,
    symbol: int,
) -> TapeEntry:
    """Put z = a x + b y + c on the tape. `symbol` holds its error, or is -1 if the slack does."""
    entry = push_entry(s, kind, _ENTRY_WORDS)
    entry.z, entry.a, entry.x, entry.b, entry.y, entry.symbol = z, a, x, b, y, symbol
    entry.error, entry.source = s.error, s.source
    return entry
