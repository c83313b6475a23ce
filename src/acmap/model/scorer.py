"""A model's method, with what turns its rows of scores into the model's classes."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from acmap.datasets.images import Images, Sample
from acmap.datasets.tasks import Labelled
from acmap.engine.cache import Cache
from acmap.engine.rows import Rows
from acmap.engine.task import Inputs
from acmap.engine.workbench import Workbench
from acmap.methods.base import Method, checked_scores, create, restore
from acmap.model.configuration import Configuration
from acmap.model.description import Description
from acmap.model.storage import DESCRIPTION, read_state
from acmap.support.errors import UserError, describe


@dataclass
class Scorer:
    method: Method
    description: Description

    def __post_init__(self) -> None:
        rows = self.description.rows
        self.method.bench.rows = Rows([row.class_id for row in rows], [row.images or 0 for row in rows])

    @classmethod
    def load(
        cls, folder: Path, description: Description, configuration: Configuration, bench: Workbench | None = None
    ) -> "Scorer":
        bench = bench or Workbench(configuration.engine, Cache(), configuration.seed)
        scorer = cls(create(configuration.method.kind, configuration.settings, bench), description)
        if not description.tasks:
            return scorer
        try:
            restore(scorer.method, read_state(folder, description))
            side = configuration.encoding.image_size
            scorer.scores(torch.zeros(1, 3, side, side, dtype=torch.uint8))
        except KeyError as error:
            raise UserError(f"{folder} holds no {error}, which {description.method} now needs.") from None
        except (ValueError, TypeError, RuntimeError, IndexError) as error:
            problem = f"The {DESCRIPTION} in {folder} does not agree with its state or its method's code"
            raise UserError(f"{problem} ({describe(error)}). Restore the folder from a copy.") from None
        return scorer

    @property
    def classes(self) -> list[str]:
        return list(self.description.class_ids)

    def scores(self, images: Inputs) -> Tensor:
        """(image, class), in the order of `classes`."""
        parts = images.in_parts() if isinstance(images, Images) else [images]
        return self.by_class(
            torch.cat([checked_scores(self.method, part, len(self.description.rows)) for part in parts])
        )

    def scores_and_labels(self, images: dict[str, list[Sample]]) -> tuple[Tensor, Tensor]:
        """For images of the model's classes, by name."""
        labelled = Labelled.from_classes([images.get(name, []) for name in self.classes])
        return self.scores(labelled.images), torch.tensor(labelled.labels)

    def by_class(self, scores: Tensor) -> Tensor:
        """Each class takes its best row."""
        rows_of: dict[int, list[int]] = {class_id: [] for class_id in self.description.class_ids.values()}
        for place, row in enumerate(self.description.rows):
            rows_of.get(row.class_id, []).append(place)
        most = max(map(len, rows_of.values()))
        padded = [places + places[:1] * (most - len(places)) for places in rows_of.values()]
        return scores[:, torch.tensor(padded)].amax(2)
