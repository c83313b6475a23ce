import numpy as np
import pytest
import torch
from PIL import Image
from tiny import make_method, picture, tasks_of, trained

from acmap import Task
from acmap.datasets.sources import open_dataset
from acmap.datasets.splits import Split
from acmap.datasets.tasks import Selection, make_tasks
from acmap.engine.cache import Cache
from acmap.methods.base import teach
from acmap.methods.parts.router import domain_gap

TINTS = [(200, 0, 0), (0, 200, 0), (200, 0, 0), (0, 0, 200), (0, 200, 0)]


@pytest.fixture(scope="module")
def tinted(tmp_path_factory):
    """Five tasks from three domains, which are colours."""
    folder = tmp_path_factory.mktemp("tinted")
    for label in range(20):
        for split, numbers in (("train", range(6)), ("test", range(6, 9))):
            (place := folder / split / f"{label:02}").mkdir(parents=True)
            for number in numbers:
                pixels = np.asarray(picture(label, number)) // 5 + np.array(TINTS[label // 4], dtype=np.uint8)
                Image.fromarray(pixels).save(place / f"{number}.png")
    return make_tasks(open_dataset(str(folder), folder), Split(0, 4), 0, Selection(shuffle=False))


def test_gap_against_a_hand_computed_one():
    first, second = torch.tensor([[0.0], [2.0]]), torch.tensor([[10.0], [12.0]])
    assert domain_gap(first, second, within_class=5) == pytest.approx((100 - 2) / (2 + 5))
    assert domain_gap(first, second, 5, margin=19) > 0 == domain_gap(first, second, 5, margin=20)


@pytest.mark.parametrize(("members", "name"), [("acmap", "acmap"), ("plus", "acmap-plus")])
def test_on_one_domain_it_is_its_member(shapes, members, name):
    tasks = tasks_of(shapes, "B0-Inc4")
    bank, acmap = trained("acmap-bank", tasks, members=members, plus_lr=0.3), trained(name, tasks, head="cosine")
    assert len(bank.members) == 1
    assert torch.equal(bank.score(tasks[0].test.images), acmap.score(tasks[0].test.images))


def test_tasks_join_their_own_domain_and_images_are_routed_there(tinted):
    bank = trained("acmap-bank", tinted)
    domains = bank.router.domain_of_class
    assert domains[::4].tolist() == [0, 1, 0, 2, 1]
    assert [member.tasks for member in bank.members] == [2, 2, 1]
    for task in tinted:
        assert (domains[bank.score(task.test.images).argmax(1)] == domains[task.first_class]).all()


def test_a_full_bank_opens_no_more(tinted):
    assert len(trained("acmap-bank", tinted, max_adapters=2).members) == 2


@pytest.mark.parametrize(("tasks", "route_after", "passes"), [(1, 1, 1), (2, 1, 4 / 3), (5, 1, 4 / 3), (5, None, 2)])
def test_an_image_costs_one_pass_and_the_blocks_that_route_it(tinted, tasks, route_after, passes):
    cache = Cache()
    bank = trained("acmap-bank", tinted[:tasks], cache=cache, route_after=route_after)
    pixels, before = torch.cat([bank.bench.decode(task.test.images) for task in tinted]), cache.spent_passes
    bank.score(pixels)
    assert cache.spent_passes - before == passes * len(pixels)


def test_it_leaves_acmaps_defaults_alone():
    bank, acmap = make_method("acmap-bank").settings, make_method("acmap").settings
    assert dict(acmap).items() <= dict(bank).items()


@pytest.mark.parametrize(("origin", "parent"), [("last", 1), ("first", 0), ("nothing", None)])
def test_a_new_member_starts_from_a_trained_one(tinted, monkeypatch, origin, parent):
    bank, starts = trained("acmap-bank", tinted[:3], new_member_from=origin), []
    monkeypatch.setattr(
        "acmap.methods.acmap_plus.train_warm", lambda bench, task, start, _: starts.append(start) or start
    )
    teach(bank, Task.of(tinted[3]))
    fresh = bank.bench.fresh_adapter(tinted[3], bank.settings)
    assert [start.key for start in starts] == [(fresh if parent is None else bank.members[parent].merged).key]
