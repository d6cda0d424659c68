import pytest

from reqward import InputError
from reqward.symbolic.vocabulary import Domain, Schema, Vocabulary

OBJECTS = {"block": ["b2", "b10"], "tool": []}


def grounded(*predicates, objects=OBJECTS):
    lift = Schema("lift", ("b",), ("block",))
    facts, actions = [("day",), ("on", "b2", "b2")], [("sleep",), ("no-op",), ("lift", "b2")]
    return Vocabulary.of(Domain(objects, predicates, [lift], facts, actions))


def test_schemas_expand_to_the_full_product_in_string_order():
    vocabulary = grounded(Schema("on", ("a", "b"), ("block", "block")))
    assert vocabulary.facts == ("day", "on(b10#b10)", "on(b10#b2)", "on(b2#b10)", "on(b2#b2)")
    assert vocabulary.actions == ("no-op", "lift(b10)", "lift(b2)", "sleep")
    assert Vocabulary.read(vocabulary.text()) == vocabulary


def test_a_repeated_parameter_is_one():
    assert "same(b2)" in grounded(Schema("same", ("a", "a"), ("block", "block"))).facts


@pytest.mark.parametrize(
    ("types", "cause"),
    [((), "no parameters"), (("tool",), '"tool" has no'), (("x",), '"x" has no')],
)
def test_a_schema_that_the_protocol_skips_is_skipped_aloud(types, cause):
    with pytest.warns(UserWarning, match=cause):
        assert grounded(Schema("odd", types, types)).facts == ("day", "on(b2#b2)")


def test_a_huge_domain_is_refused_before_it_is_grounded():
    many = {"block": [f"b{n}" for n in range(1000)]}
    with pytest.raises(InputError, match="1,000,000,000,002 facts"):
        grounded(Schema("row", tuple("abcd"), ("block",) * 4), objects=many)


def test_a_change_is_named():
    stored = grounded().text()
    with pytest.raises(InputError, match=r"new actions lift\(b3\); missing actions lift\(b10\)"):
        grounded(objects={"block": ["b2", "b3"]}).require(stored)
    with pytest.raises(InputError, match="later release"):
        grounded().require(stored.replace('"version": 1', '"version": 2'))
    with pytest.raises(InputError, match="damaged"):
        grounded().require("[1]")
