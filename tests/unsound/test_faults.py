import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

from unsound.plant import TESTS, faults, uncaught


def test_every_fault_still_fits_the_source_and_names_a_test():
    for fault in faults():
        compile(fault.planted(), fault.file, "exec")
        file, _, name = fault.test.partition("::")
        assert f"def {name.partition('[')[0]}" in (TESTS / file).read_text(), fault.test


def test_a_fault_of_each_family_breaks_an_assertion_and_other_changes_do_not_count():
    quick = sorted((fault for fault in faults() if fault.quick), key=str)
    families = [fault.family for fault in quick]
    assert families == ["activation", "induction", "integrator", "operator", "splitting"]
    harmless = replace(quick[0], name="harmless", new=quick[0].old)
    crashing = replace(quick[2], name="crashing", new="undefined")

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        reasons = fresh.submit(uncaught, [*quick, harmless, crashing]).result()

    assert "still passes" in reasons.pop(str(harmless))
    assert "NameError" in reasons.pop(str(crashing))
    assert reasons == {}
