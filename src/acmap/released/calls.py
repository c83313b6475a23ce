"""What a release had and acmap itself no longer uses."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Protocol

from torch import Tensor, nn
from torch.nn import functional

from acmap.benchmarks.results import Run
from acmap.datasets.readers.image_index import ImageIndex
from acmap.datasets.readers.label_tables import LabelTable, read_label_table
from acmap.datasets.readers.reading import Reading
from acmap.engine.learner import Learner
from acmap.engine.protocol import Adapters, Backend
from acmap.engine.settings import Recipe
from acmap.engine.training import Batches, TrainingHead, cosine_sgd, run_epochs
from acmap.methods.settings import SettingsRouter
from acmap.reports.naming import marked


def read_table(file: Path, index: ImageIndex, label_column: str | None) -> LabelTable:
    return read_label_table(file, index, Reading(label_column=label_column))


DOUBTFUL_CAPTION = "ACMap (L=0)"
DOUBT = "† The published L=0 row equals the published row without CM in all four figures, so it may be that run."


def fit(
    forward: Callable[[Tensor], Tensor],
    parameters: Iterable[nn.Parameter],
    head: TrainingHead,
    batches: Batches,
    images: int,
    recipe: Recipe,
) -> None:
    """The papers' recipe for any differentiable `forward`."""

    class Given(Learner):
        def optimizer(self) -> Any:
            return cosine_sgd([*parameters, *head.parameters()], recipe.lr, recipe.weight_decay, recipe.epochs)

    run_epochs(Given(), lambda x, labels: functional.cross_entropy(head(forward(x)), labels), batches, images, recipe)


class Dealer(SettingsRouter):
    deal = SettingsRouter.route


class Worker(Backend, Protocol):
    def warm_up(self, adapters: Adapters, recipe: Recipe | None = None) -> bool:
        return False


def legend_name(row: str, run: Run) -> str:
    return marked(row, run.method.keeps_images)
