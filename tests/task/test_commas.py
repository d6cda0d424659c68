"""YAML splits an unquoted expression at its commas, within braces."""

import pytest
from support import task

from reqward import InputError


@pytest.mark.parametrize("term", ["clip(u, -3, 3)", "max(u, x)", "min(u, 1) + x"])
def test_an_expression_that_yaml_splits_is_to_be_quoted(term):
    plant = f"plant: {{state: [x], action: [u], next: {{x: {term}}}}}"
    with pytest.raises(InputError, match="has commas in quotes"):
        task(f"horizon: 2\n{plant}\nspecs: [ensure x <= 1]")
