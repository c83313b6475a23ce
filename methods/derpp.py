"""DER++: replay, of the labels and of the logits that each kept image had when it was kept."""

from pydantic import Field
from torch import Tensor
from torch.nn import functional

from acmap.engine.learner import Vit
from acmap.engine.task import Task
from acmap.methods.er import ER, Replaying


class DERpp(ER):
    class Settings(ER.Settings):
        logits_weight: float = Field(0.3, ge=0)
        labels_weight: float = Field(0.5, ge=0)

    title = "DER++"
    citation = "Buzzega et al., NeurIPS 2020"
    departures = (
        "The head grows, so only the logits of the classes known at the time are kept. It has Finetune's optimiser, "
        "and the loss's weights were set for ResNets."
    )
    plan = "rough"

    def learn(self, task: Task) -> None:
        self.learner.head.grow_uniformly(task.classes)
        self.buffer.open(task.images, len(self.learner.head.weight))
        self.bench.fit(task, DarkReplaying(self.learner, self.buffer, self.bench), self.settings)
        self.buffer.close()


class DarkReplaying(Replaying):
    def loss_at(self, vit: Vit, pixels: Tensor, labels: Tensor, positions: Tensor) -> Tensor:
        labels, logits = labels + self.old_classes, self.logits(pixels)
        loss = functional.cross_entropy(logits, labels)
        if self.buffer.seen:
            kept, slots = self.replay(len(pixels))
            then = self.buffer.logits[slots]
            known = ~then.isnan()
            loss = loss + self.settings.logits_weight * functional.mse_loss(self.logits(kept)[known], then[known])
            kept, slots = self.replay(len(pixels))
            labelled = functional.cross_entropy(self.logits(kept), self.buffer.labels[slots])
            loss = loss + self.settings.labels_weight * labelled
        self.buffer.offer(positions, labels, logits)
        return loss
