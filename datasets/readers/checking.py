"""Decoding each image once, to know that it can be read and to name it by its content."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import NamedTuple

from acmap.datasets.decoding import RANGE_USED, RESCUED, BadImageError, decode
from acmap.datasets.images import FileSample, Sample
from acmap.datasets.readers.arrangement import Embedded, Source
from acmap.datasets.readers.parquet import embedded_samples
from acmap.support.files import Memo, file_digest, stamp
from acmap.support.terminal import progress_bars


class Checked(NamedTuple):
    sample: Sample | None
    problem: str = ""
    range_used: float | None = None  # of an image with more than 8 bits


def check_images(root: Path, sources: list[Source], *, as_papers_do: bool) -> dict[Source, Checked]:
    """Only new or changed images are decoded."""
    memo, rows = Memo("checked images", str(root)), cache(embedded_samples)
    embedded = {each: rows(each.file, each.column)[each.row] for each in sources if isinstance(each, Embedded)}

    def key(source: Source) -> str:
        if isinstance(source, Embedded):
            return embedded[source].digest
        return f"{source}:{stamp(source) if source.is_file() else ''}"

    def examine(source: Source) -> list[str | float | None] | str:
        try:
            picture = embedded[source].read() if isinstance(source, Embedded) else decode(source)
        except BadImageError as error:
            return error.reason
        content = embedded[source].digest if isinstance(source, Embedded) else file_digest(source)[:20]
        return [content + picture.info.get(RESCUED, ""), picture.info.get(RANGE_USED)]

    keys, known = {source: key(source) for source in sources}, memo.read()
    if new := [source for source in keys if keys[source] not in known]:
        with ThreadPoolExecutor(4) as pool, progress_bars() as bars:
            outcomes = bars.track(pool.map(examine, new), len(new), description="Checking images")
            known.update(zip(map(keys.get, new), outcomes, strict=True))  # type: ignore[arg-type]
        memo.write({name: facts for name, facts in known.items() if not isinstance(facts, str)})

    def checked(source: Source) -> Checked:
        if isinstance(facts := known[keys[source]], str):
            return Checked(None, facts)
        if isinstance(source, Embedded):
            return Checked(embedded[source], "", facts[1])
        name = ("papers:" if as_papers_do else "") + facts[0]
        return Checked(FileSample(str(source), name, as_papers_do, content=facts[0][:20]), "", facts[1])

    return {source: checked(source) for source in keys}
