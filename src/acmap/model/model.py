"""A classifier that lives in a folder and can be taught more classes at any time."""

import multiprocessing
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from acmap.datasets.readers.loose import Pictures, read_pictures, training_classes
from acmap.datasets.readers.reading import Reading
from acmap.datasets.tasks import Labelled, TaskData
from acmap.datasets.transforms import stack
from acmap.engine.backbone.weights import find_weights
from acmap.engine.cache import Cache
from acmap.engine.checks import checked_engine
from acmap.engine.settings import DEFAULT_SEED, MAX_SEED, Encoding, Machine, Schedule
from acmap.engine.task import Task
from acmap.engine.torch_engine import Engine
from acmap.engine.workbench import Workbench
from acmap.methods.base import Method, checked_scores, create, restore, teach
from acmap.methods.catalogue import split_file_source
from acmap.methods.paper import PAPER_BACKBONE
from acmap.methods.registry import Registered, find_method, source_of
from acmap.methods.settings import PROTOCOL, Dealer, Dealt, Recipient
from acmap.model.storage import DESCRIPTION, Description, read_description, read_state, write_model
from acmap.support.arguments import checked_arguments
from acmap.support.documents import Typed, added_fields, take
from acmap.support.errors import UserError, describe
from acmap.support.files import writing_in
from acmap.support.terminal import log
from acmap.support.user_code import code_of

# How an adapter is trained may change from task to task. Any other setting would change what is already learned.
_FREE_SETTINGS = {*Schedule.model_fields, "lr", "plus_lr", "head_lr", "weight_decay", "dropout", "precision"}


class _Labels(Typed):
    """The keys of `Reading` that have a meaning for a lesson."""

    layout: Any = None
    labels: Any = None
    label_column: Any = None
    split_column: Any = None
    test_values: Any = None
    val_values: Any = None


@dataclass(frozen=True)
class Prediction:
    path: str | None  # None for an image that was given in memory
    label: str
    score: float
    top: list[tuple[str, float]]  # the best classes with their scores, best first


class Model:
    """Opens the model in `folder`, or prepares a new one, which the first `learn` writes there.

    `method`, `backbone`, `seed` and `settings` describe a new model. An existing one knows its own; give `backbone`
    if its weights have moved, and `method` if that is a class in your own file.
    """

    @checked_arguments
    def __init__(
        self,
        folder: str | PathLike[str],
        *,
        method: str | type[Method] | None = None,
        backbone: str | PathLike[str] | None = None,
        seed: int | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self._folder, settings = Path(folder).expanduser(), settings or {}
        stored = self._stored = read_description(self._folder)
        self._kind = _find_method(method, stored)
        if self._kind.kind.keeps_images:
            raise UserError(f"{self._kind.title} keeps old images, which a model never does. It is for benchmarks.")
        dealer = Dealer([recipient := Recipient(self._kind)], [Encoding, Machine, _Labels])
        dealer.check(settings)
        (own, values), (own_then, values_then) = dealer.deal(settings, recipient), _stored_settings(stored, self._kind)
        self._settings = take(self._kind.kind.Settings, {**own_then, **own})
        self._encoding, self._reading = take(Encoding, {**values_then, **values}), take(Reading, values)
        # Compiling seldom pays for one lesson, and loaders that are not forked would run the user's script again.
        forks = multiprocessing.get_all_start_methods()[0] == "fork"
        self._machine = take(Machine, {"compile": False, "workers": None if forks else 0, **values})
        self._backbone = str(backbone or (stored.backbone if stored else PAPER_BACKBONE))
        self._seed = seed if seed is not None else stored.seed if stored else DEFAULT_SEED
        if not 0 <= self._seed <= MAX_SEED:
            raise UserError(f"The seed must be from 0 to {MAX_SEED}.")
        if stored:
            then = [*take(self._kind.kind.Settings, own_then), *take(Encoding, values_then), ("seed", stored.seed)]
            for (key, value), (_, now) in zip(
                then, [*self._settings, *self._encoding, ("seed", self._seed)], strict=True
            ):
                if key not in _FREE_SETTINGS and now != value:
                    raise UserError(
                        f"{self._folder} has {key}={value}, which cannot change. Make a new model for that."
                    )

    @property
    def classes(self) -> list[str]:
        """In the order learned."""
        return [name for task in (self._stored.tasks if self._stored else []) for name in task]

    @checked_arguments
    def learn(
        self, images: str | PathLike[str] | Mapping[str, Pictures], *, skip_bad_images: bool = False
    ) -> list[str]:
        """Learn new classes as one task, save the model, and return their names.

        `images` is a folder or archive of class folders, or maps each class name to paths, PIL images or tensors.
        """
        with (
            training_classes(images, skip_bad_images=skip_bad_images, reading=self._reading) as classes,
            _naming_memory(),
        ):
            self._refuse_known(list(classes))
            engine = self._engine  # Before the folder is made, so that bad weights leave nothing behind.
            with writing_in(self._folder, "folder for the model"):
                self._folder.mkdir(parents=True, exist_ok=True)
                (self._folder / ".lock").touch()
            with FileLock(self._folder / ".lock"):
                if read_description(self._folder) != self._stored:
                    raise UserError(f"Another process has taught {self._folder} since it was opened. Open it again.")
                tasks = self._stored.tasks if self._stored else []
                train = Labelled.from_classes(list(classes.values()))
                data = TaskData(len(tasks), len(self.classes), list(classes), train, Labelled.from_classes([]))
                method = self._method
                del self._method  # If this is interrupted, the half-taught method must not be used again.
                teach(method, Task.of(data))
                adapter = method.sole_adapter()
                export = partial(engine.export, adapter) if adapter else None
                with code_of(type(method)):
                    state = method.state()
                self._stored = write_model(self._folder, self._describe([*tasks, data.classes]), state, export)
                self._method = method
        return data.classes

    @checked_arguments
    def predict(self, images: Pictures, *, top_k: int = 1, skip_bad_images: bool = False) -> Iterator[Prediction]:
        """One prediction for each image, lazily. Unreadable images are named in an error after the last of them.

        `images` is a file, folder, archive, PIL image or tensor, or any iterable of those. A tensor is
        (channels, height, width) or a batch of such, as uint8 or as floats from 0 to 1.
        """
        self._catch_up()
        if not self._stored:
            raise UserError(f"There is no model in {self._folder}. Teach it first, with `acmap learn`.")
        if top_k < 1:
            raise UserError("top_k must be at least 1.")
        pictures = read_pictures(images, skip_bad_images=skip_bad_images)
        return self._predictions(self._method, self.classes, pictures, top_k)

    def _predictions(
        self, method: Method, classes: list[str], pictures: Iterator[Any], top_k: int
    ) -> Iterator[Prediction]:
        engine = self._engine
        framed = ((path, engine.framing.centre(picture)) for path, picture in pictures)
        problem = None
        while not problem:
            batch = []
            try:
                for each in islice(framed, engine.batch_size):
                    batch.append(each)
            except UserError as error:
                problem = error
            if not batch:
                break
            scores = checked_scores(method, stack([picture for _, picture in batch]), len(classes))
            values, order = (part[:, :top_k].tolist() for part in scores.sort(dim=1, descending=True, stable=True))
            for (path, _), row, best in zip(batch, values, order, strict=True):
                top = [(classes[index], score) for index, score in zip(best, row, strict=True)]
                yield Prediction(path, *top[0], top)
        if problem:
            raise problem

    @cached_property
    def _engine(self) -> Engine:
        try:
            weights = self._weights = find_weights(self._backbone)
        except UserError as error:
            hint = " If the model's weights have moved, give their place with --backbone." if self._stored else ""
            raise UserError(f"{error}{hint}") from None
        if self._stored and weights.fingerprint != self._stored.backbone_fingerprint:
            raise UserError(
                f"{weights.name} holds other weights than those that {self._folder} was taught with "
                f"({self._stored.backbone}). Give the original ones with --backbone."
            )
        if self._stored:  # Its features must stay those that it was taught with.
            weights = weights.model_copy(update={"config": weights.config | {"is_in_use": True}})
        return checked_engine(weights, self._encoding, self._machine)

    @cached_property
    def _method(self) -> Method:
        method = create(self._kind.kind, self._settings, Workbench(self._engine, Cache(), self._seed))
        if not self._stored:
            return method
        try:
            restore(method, self._read_state())
            blank = torch.zeros(1, 3, *[self._encoding.image_size] * 2, dtype=torch.uint8)
            checked_scores(method, blank, len(self.classes))
        except KeyError as error:
            raise UserError(f"{self._folder} holds no {error}, which {self._kind.name} now needs.") from None
        except (ValueError, TypeError, RuntimeError, IndexError) as error:
            problem = f"The {DESCRIPTION} in {self._folder} does not agree with its state or its method's code"
            raise UserError(f"{problem} ({describe(error)}). Restore the folder from a copy.") from None
        return method

    def _read_state(self) -> dict[str, Any]:
        while True:
            stored = self._stored
            assert stored
            try:
                return read_state(self._folder, stored)
            except UserError:  # A lesson that has just ended removes the earlier state.
                self._catch_up()
                if self._stored == stored:
                    raise

    def _catch_up(self) -> None:
        """Another process may have taught the model since it was opened."""
        now, then = read_description(self._folder), self._stored
        if now == then:
            return
        if not (now and then and now.tasks[: len(then.tasks)] == then.tasks and _fixed(now) == _fixed(then)):
            raise UserError(
                f"Another process has taught or replaced {self._folder} since it was opened. Open it again."
            )
        self._stored = now
        vars(self).pop("_method", None)

    def _refuse_known(self, names: list[str]) -> None:
        known = {name.casefold() for name in self.classes}
        if again := [name for name in names if name.casefold() in known]:
            raise UserError(f"{self._folder} already knows {', '.join(again)}. A task must hold only new classes.")

    def _all_settings(self) -> dict[str, Any]:
        own = self._settings.model_dump(mode="json")
        return own | {f"{PROTOCOL}.{key}" if key in own else key: value for key, value in self._encoding}

    def _describe(self, tasks: list[list[str]]) -> Description:
        return Description(
            method=self._kind.name,
            method_is_file=self._kind.source != self._kind.name and not self._kind.is_built_in,
            method_code=self._kind.code,
            backbone=self._weights.name,
            backbone_fingerprint=self._weights.fingerprint,
            seed=self._seed,
            settings=self._all_settings(),
            tasks=tasks,
        )


@contextmanager
def _naming_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not (
            isinstance(error, MemoryError)
            or re.search("out of memory|can't allocate memory|bad_alloc|Cannot allocate", str(error))
        ):
            raise
        way_out = "Try a smaller batch_size, image_size or backbone; for RanPAC, a smaller projection."
        raise UserError(f"There is too little memory for this lesson. The model is as it was. {way_out}") from None


def _fixed(model: Description) -> object:
    settings = {key: value for key, value in model.settings.items() if key not in _FREE_SETTINGS}
    return model.method, model.backbone_fingerprint, model.seed, settings


def _stored_settings(stored: Description | None, method: Registered) -> Dealt:
    """Settings that came after the model was made have the values that they had in effect then."""
    if stored is None:
        return Dealt({}, {})
    apart = {key.removeprefix(f"{PROTOCOL}."): value for key, value in stored.settings.items() if "." in key}
    return Dealt({**added_fields(method.kind.Settings), **stored.settings}, {**stored.settings, **apart})


def _find_method(given: str | type[Method] | None, stored: Description | None) -> Registered:
    text = source_of(given) if given else None
    if stored is None:
        return find_method(text or "acmap")
    # Opening a model from someone else must never run their code.
    if text is None and (stored.method_is_file or split_file_source(stored.method)):
        raise UserError(f"This model's method is a class in a file. Name it: --method FILE.py:{stored.method}")
    found = find_method(text or stored.method)
    if found.name != stored.method:
        raise UserError(f"This model's method is {stored.method}, not {found.name}. Make a new model for that.")
    if found.code != stored.method_code:
        log.warning("The code of %s has changed since this model was last taught.", found.name)
    return found
