"""ACMap-Bank, this project's extension: one ACMap for each domain, and a router that picks among them."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from acmap.methods.acmap import ACMap
from acmap.methods.adapter import Adapter
from acmap.methods.base import Inputs, Method, Task
from acmap.methods.heads import WhitenedHead
from acmap.methods.settings import WithHead
from acmap.methods.simplecil import SimpleCIL


def domain_gap(first: Tensor, second: Tensor, within_class: float) -> float:
    """How far apart two sets of class means lie, as a share of the variance of the images inside a set.

    Two samples of one domain's classes differ by chance, the more so the fewer the classes. That much is
    subtracted, so the gap is near 0 inside a domain whatever the size of the tasks.
    """
    freedom = len(first) + len(second) - 2
    if freedom == 0:  # Two lone classes say nothing about domains.
        return 0.0
    between_class = sum(float((means - means.mean(0)).square().sum()) for means in (first, second)) / freedom
    distance = float((first.mean(0) - second.mean(0)).square().sum())
    by_chance = between_class * (1 / len(first) + 1 / len(second))
    return (distance - by_chance) / max(between_class + within_class, 1e-12)


class ACMapBank(Method):
    class Settings(ACMap.Settings):
        max_adapters: int = Field(8, ge=1)
        max_gap: float = 0.5

    title = "ACMap-Bank"
    complexity = "O(1)"
    plan = "rough"  # The number of adapters depends on the images; a plan counts one.
    variant_keys: ClassVar = ACMap.variant_keys
    remembers = ("router", "member_of_class")

    def setup(self) -> None:
        self.members: list[ACMap] = []
        self.router = SimpleCIL(WithHead(head="whitened"), self.bench)
        self.member_of_class: list[int] = []

    def learn(self, task: Task) -> None:
        self.router.learn(task)
        gaps = self.gaps(task.classes)
        if not gaps or (min(gaps) > self.settings.max_gap and len(self.members) < self.settings.max_adapters):
            chosen = len(self.members)
            self.members.append(ACMap(self.settings, self.bench))
        else:
            chosen = gaps.index(min(gaps))
        self.members[chosen].learn(task)
        self.member_of_class += [chosen] * task.classes

    def gaps(self, new_classes: int) -> list[float]:
        """From the router's newest classes to each member's, in the frozen backbone's features."""
        assert isinstance(self.router.head, WhitenedHead)
        within_class = float(self.router.head.scatter.trace()) / self.router.head.images
        old, new = self.router.prototypes[:-new_classes], self.router.prototypes[-new_classes:]
        owner = torch.tensor(self.member_of_class)
        return [domain_gap(old[owner == member], new, within_class) for member in range(len(self.members))]

    def score(self, images: Inputs) -> Tensor:
        if len(self.members) == 1:
            return self.members[0].score(images)
        routing, owner = self.router.score(images), torch.tensor(self.member_of_class)
        route, scores = owner[routing.argmax(1)], torch.empty_like(routing)
        for index in route.unique().tolist():
            rows = (route == index).nonzero()[:, 0]
            own = self.members[index].score(images[rows.tolist()])
            # The other members' classes rank below all of this one's, in the router's order.
            behind = routing[rows] - routing[rows].amax(1, keepdim=True)
            block = own.amin(1, keepdim=True) - 1 + behind
            block[:, owner == index] = own
            scores[rows] = block
        return scores

    def state(self) -> dict[str, Any]:
        return {**super().state(), "members": [member.state() for member in self.members]}

    def load_state(self, state: Mapping[str, Any]) -> None:
        super().load_state(state)
        self.members = [ACMap(self.settings, self.bench) for _ in state["members"]]
        for member, member_state in zip(self.members, state["members"], strict=True):
            member.load_state(member_state)

    def sole_adapter(self) -> Adapter | None:
        return self.members[0].merged if len(self.members) == 1 else None

    @classmethod
    def traits(cls, settings: Any) -> list[str]:
        return ACMap.traits(settings)
