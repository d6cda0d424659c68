"""The layers are import-linter's to check. This is about the modules within them."""

import re
from collections import Counter
from graphlib import CycleError, TopologicalSorter

import grimp
import pytest
from support import ROOT


def test_no_module_imports_itself_through_others():
    """Imports inside functions and under TYPE_CHECKING count too."""
    graph = grimp.build_graph("reqward", exclude_type_checking_imports=False, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "reqward.cli.app" in imports["reqward.cli"]  # inside a function
    assert "reqward.run.stages" in imports["reqward"]  # under TYPE_CHECKING
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))


def test_no_two_classes_share_a_name():
    """`compat` has other tools' names, and a private class is seen only in its own file."""
    paths = [path for path in (ROOT / "src").rglob("*.py") if "compat" not in path.parts]
    names = Counter(
        name for path in paths for name in re.findall(r"(?m)^class ([A-Z]\w*)", path.read_text())
    )
    assert names["Task"] == 1
    assert [name for name in names if names[name] > 1] == []
