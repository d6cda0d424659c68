import subprocess
import sys

import pytest

MAKE = """
assert gymnasium.make("reqward/CartPole-v0").reset()
assert not [finder for finder in sys.meta_path if "reqward" in type(finder).__module__]
"""


@pytest.mark.parametrize(
    "imports",
    [
        "import gymnasium, reqward",
        "import reqward; assert 'gymnasium' not in sys.modules; import gymnasium",
        "import reqward, gymnasium.spaces",
        "import reqward, importlib.util; importlib.util.find_spec('gymnasium'); import gymnasium",
    ],
)
def test_importing_reqward_registers_its_environments_in_any_order(imports):
    subprocess.run(
        [sys.executable, "-W", "error", "-c", f"import sys; {imports}{MAKE}"], check=True
    )
