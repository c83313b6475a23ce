"""ACMap-Bank, this project's extension: one ACMap for each domain, and a router that picks among them."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from acmap.engine.adapters.adapter import Adapter
from acmap.engine.task import Inputs, Task
from acmap.methods.acmap import ACMap
from acmap.methods.base import Method
from acmap.methods.parts.router import Router


class ACMapBank(Method):
    class Settings(ACMap.Settings):
        max_adapters: int = Field(8, ge=1)
        max_gap: float = 0.3  # from tools/bank_threshold.py

    title = "ACMap-Bank"
    complexity = "O(1)"
    plan = "rough"  # The number of adapters depends on the images; a plan counts one.
    variant_keys: ClassVar = ACMap.variant_keys
    remembers = ("router",)

    def setup(self) -> None:
        self.members: list[ACMap] = []
        self.router = Router(self.bench, self.settings.max_gap, self.settings.max_adapters)

    def learn(self, task: Task) -> None:
        domain = self.router.admit(task)
        if domain == len(self.members):
            self.members.append(ACMap(self.settings, self.bench))
        self.members[domain].learn(task)

    def score(self, images: Inputs) -> Tensor:
        if len(self.members) == 1:
            return self.members[0].score(images)
        routing, owner = self.router.score(images), self.router.domain_of_class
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
