"""ACMap-Bank, this project's extension: one ACMap for each domain, and a router that picks among them."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor

from acmap.datasets.tasks import Limit
from acmap.engine.adapters.adapter import Adapter
from acmap.engine.task import Inputs, Task
from acmap.methods import paper
from acmap.methods.acmap import ACMap
from acmap.methods.acmap_plus import ACMapPlus
from acmap.methods.base import Method
from acmap.methods.parts.router import Router
from acmap.support.documents import take


class ACMapBank(Method):
    class Settings(ACMap.Settings):
        max_adapters: int = Field(8, ge=1)
        max_gap: float = 0.05  # this and the next from docs/scripts/bank_threshold.py
        chance_margin: float = Field(1, ge=0)
        members: Literal["plus", "acmap"] = "plus"
        plus_lr: float = Field(1e-3, gt=0)  # AdamW's; `lr` is for ACMap's SGD
        new_member_from: Literal["last", "first", "nothing"] = "last"
        route_after: Limit = 4  # blocks

    title = "ACMap-Bank"
    citation = "this project's own"
    verified = "it equals its member on one domain, and routes made-up domains"
    complexity = "O(1)"
    passes = "1 to 1.33"
    plan = "rough"  # The number of adapters depends on the images; a plan counts one.
    needs_blocks = True
    variant_keys: ClassVar = (*ACMap.variant_keys, "members")
    remembers = ("router",)

    def setup(self) -> None:
        settings = self.settings
        self.members: list[ACMap | ACMapPlus] = []
        self.router = Router(
            self.bench, settings.max_gap, settings.max_adapters, settings.route_after, settings.chance_margin
        )

    def learn(self, task: Task) -> None:
        domain = self.router.admit(task)
        if domain == len(self.members):
            member, parent = self._new_member(), self.settings.new_member_from
            if self.members and parent != "nothing":
                member.start = self.members[0 if parent == "first" else -1].merged
            self.members.append(member)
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
        self.members = [self._new_member() for _ in state["members"]]
        for member, member_state in zip(self.members, state["members"], strict=True):
            member.load_state(member_state)

    def sole_adapter(self) -> Adapter | None:
        return self.members[0].merged if len(self.members) == 1 else None

    @classmethod
    def traits(cls, settings: Any) -> list[str]:
        return ACMap.traits(settings) if settings.members == "acmap" else cls._changed(settings, Method.variant_keys)

    @classmethod
    def for_dataset(cls, dataset: str, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """Its members' own: ACMap+ has one set of defaults for all."""
        return super().for_dataset(dataset, given) if given.get("members") == "acmap" else {}

    @classmethod
    def idle_keys(cls, settings: Any) -> set[str]:
        return {"lr", *paper.ABLATED} if settings.members == "plus" else {"plus_lr"}

    def _new_member(self) -> ACMap | ACMapPlus:
        if self.settings.members == "acmap":
            return ACMap(self.settings, self.bench)
        return ACMapPlus(take(ACMapPlus.Settings, {**dict(self.settings), "lr": self.settings.plus_lr}), self.bench)
