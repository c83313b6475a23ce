"""The test error between ACMap's adapters. It reads old tasks' images, which no method may do."""

import torch

from acmap.benchmarks import metrics
from acmap.benchmarks.analyses.options import LandscapeOptions
from acmap.benchmarks.jobs import Item
from acmap.benchmarks.results import Landscape
from acmap.benchmarks.session import Session
from acmap.datasets.images import Sample
from acmap.datasets.sampling import fixed_partition
from acmap.datasets.tasks import Labelled
from acmap.engine.adapters.adapter import Adapter
from acmap.engine.task import Task
from acmap.methods.acmap import ACMap
from acmap.methods.base import teach
from acmap.methods.parts.heads import cosines
from acmap.support.errors import UserError


def measure_landscape(item: Item, session: Session) -> Landscape:
    """The test error of `u * first + v * second + (1 - u - v) * third`, on the three tasks together."""
    options = LandscapeOptions(**item.options)
    numbers, tasks, method = options.tasks, session.tasks(item.setups[0]), session.method(item.setups[0])
    assert isinstance(method, ACMap)
    trained = []
    for task in tasks[: max(numbers)]:
        teach(method, Task.of(task))
        trained.append(method.newest)
    adapters, chosen = [trained[n - 1] for n in numbers], [tasks[n - 1] for n in dict.fromkeys(numbers)]

    def sample(part: Labelled, label: int) -> list[Sample]:
        own = [image for image, its in zip(part.images.samples, part.labels, strict=True) if its == label]
        return fixed_partition(own, options.images_per_class)[0]

    classes = [(task, label) for task in chosen for label in range(len(task.classes))]
    train = Labelled.from_classes([sample(task.train, label) for task, label in classes])
    test = Labelled.from_classes([sample(task.test, label) for task, label in classes])
    if not test.labels:
        raise UserError(f"Tasks {numbers} have no test images. Choose others for the landscape.")
    together, bench = Task(0, len(classes), train.images, torch.tensor(train.labels)), method.bench
    pixels = torch.cat([bench.decode(train.images), bench.decode(test.images)])

    def error(u: float, v: float) -> float:
        features = bench.features(pixels, [Adapter.mix(adapters, [u, v, 1 - u - v])])[:, 0]
        scores = cosines(features[len(train.labels) :], together.means(features[: len(train.labels)]))
        return 100 - (metrics.accuracy(metrics.ranks(scores, torch.tensor(test.labels))) or 0)

    steps = [step / (options.grid - 1) for step in range(options.grid)]
    return Landscape(tasks=numbers, errors=[[error(u, v) for u in steps] for v in steps])
