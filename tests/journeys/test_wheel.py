from support import ROOT


def test_the_wheel_is_what_runs_and_it_holds_every_file(user):
    assert user.python("import reqward; print(reqward.__file__)").stdout.startswith(str(user.site))

    def listed(package):
        files = (path for path in package.rglob("*") if "__pycache__" not in path.parts)
        return {path.relative_to(package) for path in files}

    assert listed(user.site / "reqward") == listed(ROOT / "src" / "reqward")
