"""Getting a catalogue dataset onto the disk."""

from pathlib import Path

from filelock import FileLock

from acmap.datasets.archives import is_web_page, unpack
from acmap.datasets.catalogue import CATALOGUE, BuiltInDataset
from acmap.datasets.readers.walking import entries
from acmap.support.documents import Typed, read_toml, validate
from acmap.support.errors import UserError
from acmap.support.files import file_digest, writing_in
from acmap.support.names import pick
from acmap.support.terminal import log, progress_bars

_CHECKSUM_RECORD = ".archive-md5"


class Source(Typed):
    url: str
    md5: str


def find_folder(entry: BuiltInDataset, data: Path) -> Path | None:
    return next((data / name for name in entry.folders if (data / name).is_dir() and any(entries(data / name))), None)


def came_from_other_archive(entry: BuiltInDataset, folder: Path) -> bool:
    record = folder / _CHECKSUM_RECORD
    return record.exists() and record.read_text() != entry.md5


def fetch(entry: BuiltInDataset, data: Path) -> Path:
    """The dataset's folder: as it is, unpacked from an archive that is there, or downloaded."""
    if folder := find_folder(entry, data):
        return folder
    with writing_in(data, "--data-dir"):
        data.mkdir(parents=True, exist_ok=True)
        (data / f".{entry.name}.lock").touch()
    with FileLock(data / f".{entry.name}.lock"):
        if folder := find_folder(entry, data):
            return folder
        archive, folder = data / entry.archive, data / entry.folders[0]
        if not archive.exists():
            _download(entry, _source(entry, data), archive)
        unpack(archive, folder, {_CHECKSUM_RECORD: file_digest(archive, "md5")})
    return folder


def _source(entry: BuiltInDataset, data: Path) -> Source:
    """The authors' address, unless the data folder's sources.toml names a mirror."""
    official, path = {"url": entry.url, "md5": entry.md5}, data / "sources.toml"
    mirrors = {pick("dataset", name, CATALOGUE): v for name, v in read_toml(path).items()} if path.exists() else {}
    mirror = mirrors.get(entry.name, {})
    return validate(Source, {**official, **mirror} if isinstance(mirror, dict) else mirror, f"{path} [{entry.name}]")


def _download(entry: BuiltInDataset, source: Source, archive: Path) -> None:
    import gdown
    import requests

    def failure(cause: str) -> UserError:
        return UserError(
            f"Could not download {entry.title}: {cause}.\n"
            f"Try again, or get {source.url} with a browser and save it as {archive}"
        )

    def transfer() -> None:
        with progress_bars() as bars:
            bar = bars.add_task(entry.archive, total=None)
            gdown.download(
                source.url,
                str(unchecked),
                quiet=True,
                resume=True,
                use_cookies=False,
                timeout=30,
                retries=2,
                progress=lambda done, total: bars.update(bar, completed=done, total=total),
            )

    if entry.needs_browser and source.url == entry.url:
        raise UserError(f"{entry.title} can only be fetched with a browser. Get {source.url} and save it as {archive}")
    unchecked = archive.with_name(f"{archive.name}.download")  # gdown keeps a partial file beside this one.
    log.info("Downloading %s from %s", entry.title, source.url)
    try:
        try:
            transfer()
        except gdown.exceptions.DownloadError as error:
            if "byte range" not in str(error):
                raise
            log.info("The server cannot go on from the middle of a file, so the download starts again.")
            for partial in archive.parent.glob(f"{unchecked.name}*"):
                partial.unlink()
            transfer()
    except (gdown.exceptions.DownloadError, requests.RequestException, OSError) as error:
        raise failure(" ".join(str(error).partition("You may still")[0].split()).rstrip(".")) from None
    found = file_digest(unchecked, "md5")
    if found != source.md5.lower():
        cause = f"the checksum is {found}, not {source.md5}"
        if is_web_page(unchecked):
            cause = "the server sent a web page in place of the archive (Google Drive does so past its quota)"
        unchecked.unlink()
        raise failure(cause)
    unchecked.replace(archive)
