"""A control for the replay methods: their buffer and loss, with only the head trained."""

from acmap import Task
from acmap.methods.derpp import DERpp
from acmap.methods.er import ER
from acmap.methods.icarl import ICaRL


class HeadAlone:
    def learn(self, task: Task) -> None:
        self.learner.backbone.requires_grad_(False)
        super().learn(task)


class FrozenER(HeadAlone, ER):
    title = "Frozen ER"


class FrozenDERpp(HeadAlone, DERpp):
    title = "Frozen DER++"


class FrozenICaRL(HeadAlone, ICaRL):
    title = "Frozen iCaRL"
