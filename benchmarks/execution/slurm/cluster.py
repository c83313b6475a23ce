"""What to ask of SLURM. docs/clusters.md describes each key."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from acmap.benchmarks.suite import OneOrMore
from acmap.support.documents import Typed, read_toml, validate

DEFAULT_FILE = Path("cluster.toml")
_DURATION = re.compile(r"(?:([0-9]+)-([0-9]+)(?::([0-9]+))?|(?:([0-9]+):)?([0-9]+))(?::([0-9]+))?")
# acmap's own bookkeeping rests on these.
_RESERVED = {
    *("array", "clusters", "dependency", "error", "job-name", "no-requeue", "nodes", "ntasks-per-node"),
    *("output", "signal", "wrap"),
}
_NOTHING = ("none", "false")
_OWN_KEYS = {
    "cpus-per-task": "cpus",
    "mem": "memory",
    **{k: k for k in ("account", "constraint", "gres", "partition", "qos", "time")},
}


def _one_line(text: str) -> str:
    if not text.isprintable():
        raise ValueError("must be one line of printable text")
    return text


Line = Annotated[str, Field(min_length=1), AfterValidator(_one_line)]


def _minutes(value: Any) -> Any:
    """Minutes from a duration as sbatch reads it."""
    if not isinstance(value, str | int):
        value = str(value)  # TOML reads an unquoted 12:00:00 as a time of day.
    if not isinstance(value, str):
        return value
    match = _DURATION.fullmatch(value.strip())
    if not match:
        raise ValueError("write minutes, HH:MM:SS or D-HH:MM:SS")
    days, day_hours, day_minutes, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    if match[4] and not match[6]:  # To sbatch, A:B is minutes and seconds.
        hours, minutes, seconds = 0, hours, minutes
    return (days * 24 + day_hours + hours) * 60 + day_minutes + minutes + -(-seconds // 60)


def _one_or_none(value: Any) -> int | None:
    if str(value).casefold() not in ("1", "true", *_NOTHING):
        raise ValueError("a job is one task: write 1, or none to leave the option out")
    return None if str(value).casefold() in _NOTHING else 1


class Cluster(Typed):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    partition: Line | None = None
    account: Line | None = None
    qos: Line | None = None
    constraint: Line | None = None
    wckey: Line | None = None
    time: Annotated[int, BeforeValidator(_minutes)] = 720
    cpus: int = Field(8, ge=1)
    memory: str | None = "32G"
    ntasks: Annotated[Literal[1] | None, BeforeValidator(_one_or_none)] = 1
    use_srun: bool = True
    gpus: int = Field(1, ge=0)
    gres: Line | None = None
    max_parallel: int = Field(16, ge=1)
    max_queued: int | None = Field(None, ge=1)
    requeues: int = Field(10, ge=0)
    signal_seconds: int = Field(90, ge=1)
    setup: Annotated[list[str], OneOrMore] = Field(default_factory=list)
    sbatch: dict[str, bool | str] = Field(default_factory=dict)

    @field_validator("gpus")
    @classmethod
    def _at_most_one(cls, gpus: int) -> int:
        if gpus > 1:
            raise ValueError("a job uses one GPU; to use more at a time, raise max_parallel")
        return gpus

    @field_validator("memory", mode="before")
    @classmethod
    def _with_unit(cls, value: Any) -> str | None:
        if (text := str(value)).casefold() in _NOTHING:
            return None
        match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?(?:([MGT])I?B?)?", text.strip().upper())
        if not match:
            raise ValueError("write gigabytes, a size such as 32G or 500M, or none")
        megabytes = float(match[1]) * 1024 ** "MGT".index(match[2] or "G")
        return f"{round(megabytes)}M"

    @field_validator("sbatch", mode="before")
    @classmethod
    def _long_options(cls, options: Any) -> Any:
        if not isinstance(options, dict):
            return options
        options = {str(key).lstrip("-").replace("_", "-"): value for key, value in options.items()}
        for key in options:
            if key == "ntasks":
                options[key] = _one_or_none(options[key]) or False
            if key in _OWN_KEYS:
                raise ValueError(f"give {key!r} as the key {_OWN_KEYS[key]!r}, outside this table")
            if key in _RESERVED or not re.fullmatch("[a-z][a-z-]+", key):
                raise ValueError(f"{key!r} is set by acmap itself, or is not the long name of an sbatch option")
            if isinstance(value := options[key], dict | list) or not (str(value).isprintable() and str(value)):
                raise ValueError(f"{key} takes true, false, a number or one line of printable text")
        return {key: value if isinstance(value, bool) else str(value) for key, value in options.items()}

    @model_validator(mode="after")
    def _time_to_requeue(self) -> Self:
        # SLURM checks limits every 30 s, and a signal that comes before the job has started is lost.
        if self.time * 60 <= self.signal_seconds + 30:
            raise ValueError(f"time must be more than 30 s above signal_seconds, which is {self.signal_seconds}")
        return self


def load_cluster(path: Path | None, flags: dict[str, Any]) -> Cluster:
    """The file's values, then those of `--slurm KEY=VALUE`, where `sbatch.NAME` reaches into that table."""
    values = read_toml(path) if path else {}
    for key, value in flags.items():
        table, _, option = key.partition(".")
        if table == "sbatch" and option and isinstance(values.setdefault("sbatch", {}), dict):
            values["sbatch"][option] = value
        else:
            values[key] = value
    return validate(Cluster, values, str(path) if path and not flags else "Bad cluster setting")
