import pytest
from made_up import made_up_run, save_result


@pytest.fixture
def three_seeds():
    for seed, (acmap_final, ease_final) in enumerate([(70, 69), (72, 70), (74, 71)], 1):
        save_result("out", made_up_run("ACMap", seed), [90, acmap_final], forgetting=seed)
        save_result("out", made_up_run("EASE", seed), [94 + seed / 10, ease_final])
