"""Noticing edits to acmap's own source, so that a changed method never gets the result of the original.

sealed.json has a digest of each file that can change a number. `nox -s seal` rewrites it, which declares that the
present source gives the numbers of the last release, or that the methods whose numbers differ have a new `version`.
"""

import hashlib
import json
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path

from acmap.support.files import digest

_SEALED = Path(__file__).with_name("sealed.json")
_COVERED = {
    "acmap.methods": ["**/*"],
    "acmap.engine": ["**/*"],
    "acmap.datasets": ["*"],
    "acmap.benchmarks": ["metrics", "runner"],
}
# Like the readers, these only find images and labels, which a dataset's fingerprint shows.
_FINGERPRINTED = {f"acmap.datasets.{name}" for name in ("archives", "catalogue", "download", "sources", "unsupported")}


def source_digests() -> dict[str, str]:
    """By module, of the files as they are now."""
    found = {}
    for package, patterns in _COVERED.items():
        folder = Path(import_module(package).__path__[0])
        for file in sorted(file for pattern in patterns for file in folder.glob(f"{pattern}.py")):
            name = ".".join([package, *file.relative_to(folder).with_suffix("").parts])
            found[name] = hashlib.sha256(file.read_text(encoding="utf-8").encode()).hexdigest()[:20]
    return {name: each for name, each in found.items() if name not in _FINGERPRINTED}


IMPORTED = source_digests()
SOURCE_DIGEST = digest(IMPORTED)
EDITED = dict(IMPORTED.items() - json.loads(_SEALED.read_bytes()).items())


def edits_besides(modules: Iterable[str]) -> dict[str, str]:
    return {name: EDITED[name] for name in sorted(EDITED.keys() - modules)}


if __name__ == "__main__":
    _SEALED.write_text(json.dumps(IMPORTED, indent=0) + "\n")
