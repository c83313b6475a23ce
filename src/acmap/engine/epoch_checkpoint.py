"""A training's state after its latest epoch, from which a killed run goes on with the same numbers."""

import logging
import time
from pathlib import Path
from typing import Any

import torch
from pydantic_core import to_jsonable_python
from torch import nn

from acmap.engine.billing import Bill, Meter
from acmap.engine.journal import Journal
from acmap.engine.learner_state import OtherState
from acmap.engine.packing import pack, unpack
from acmap.engine.pretrained import own_state
from acmap.engine.protocol import Checkpoint, Training
from acmap.engine.seeds import generator_states, set_generator_states
from acmap.support.tensor_files import DamagedFileError, read_tensors, write_tensors
from acmap.support.terminal import log, say_once

_VERSION = 1
# A whole backbone can take longer to write than to train for an epoch. Such a state is written after fewer epochs.
_QUICK_WRITE_SECONDS = 1
_TRAINING_PER_SLOW_WRITE = 10


class EpochCheckpoint(Checkpoint):
    def __init__(self, path: Path, device: torch.device, meter: Meter, journal: Journal, bench: object) -> None:
        self._path, self._device = path, device
        self._meter, self._journal, self._bench = meter, journal, bench
        self._stored = self._read()
        self._next_write = 0.0
        self.epochs_done = len(self._stored["loss_sums"]) if self._stored else 0

    def begin(self, training: Training) -> None:
        self._began = self._meter.own_work()
        if stored := self._stored:
            log.info("Going on with a training after its epoch %d.", self.epochs_done)
            training.learner.load_state_dict(stored["learner"], strict=False)
            training.optimizer.load_state_dict(stored["optimizer"])
            if training.scheduler:
                training.scheduler.load_state_dict(stored["scheduler"])
            training.loss_sums += stored["loss_sums"]
            for module, mode in zip(training.learner.modules(), stored["modes"], strict=True):
                module.training = mode
            set_generator_states(stored["generators"], self._device)
            self._journal.replay(stored["journal"])
            self._journal.warnings += stored["warnings"]
            self._meter.bill = Bill(**stored["bill"])
            self._meter.add_own_work(*stored["own_work"])
        self._stored = None
        self._other_state = OtherState(_with_optimizer(training), self._bench, training.optimizer)

    def after_epoch(self, training: Training) -> None:
        if (started := time.monotonic()) < self._next_write:
            return
        seconds, passes = self._meter.own_work()
        with self._meter.answering():  # Writing is no part of the method's cost.
            try:
                self._write(training, own_work=[seconds - self._began[0], passes - self._began[1]])
            except (OSError, TypeError) as error:
                say_once(logging.INFO, f"If this run is killed, its present training starts again: {error}")
                self._next_write = torch.inf
                return
        if (took := time.monotonic() - started) > _QUICK_WRITE_SECONDS:
            self._next_write = time.monotonic() + _TRAINING_PER_SLOW_WRITE * took

    def _write(self, training: Training, own_work: list[float]) -> None:
        if changed := self._other_state.changed():
            raise TypeError(f"{changed[0]} is in no state_dict, and training may change it.")
        state = {
            "learner": own_state(training.learner),
            "modes": [module.training for module in training.learner.modules()],
            "optimizer": training.optimizer.state_dict(),
            "scheduler": training.scheduler.state_dict() if training.scheduler else None,
            "loss_sums": training.loss_sums,
            "generators": generator_states(self._device),
            "journal": self._journal.as_tensors(),
            "warnings": self._journal.warnings,
            "bill": to_jsonable_python(self._meter.bill),
            "own_work": own_work,
        }
        outline, tensors = pack(state)
        write_tensors(self._path, tensors, {"version": _VERSION, "state": outline})

    def _read(self) -> dict[str, Any] | None:
        if not self._path.exists():
            return None
        try:
            tensors, about = read_tensors(self._path)
        except DamagedFileError as error:
            log.warning("%s; starting this training again.", error)
            return None
        return dict(unpack(about["state"], tensors)) if about["version"] <= _VERSION else None


def _with_optimizer(training: Training) -> nn.Module:
    """A wrapper such as SAM keeps a second optimiser, which its `state_dict` leaves out too."""
    both = nn.ModuleDict({"learner": training.learner, "optimizer": nn.Module()})
    for name, value in vars(training.optimizer).items():
        if not name.startswith("_") and name not in ("state", "param_groups", "step"):
            vars(both["optimizer"])[name] = value
    return both
