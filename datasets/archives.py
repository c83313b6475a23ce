"""Unpacking zip and tar files safely: all or nothing, inside the target, within limits."""

import lzma
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from acmap.datasets.unsupported import refuse_unsupported_format
from acmap.support.errors import UserError
from acmap.support.terminal import log, size_text

MAX_BYTES = 500 * 10**9
MAX_MEMBERS = 5_000_000
# Pictures barely compress, so a large archive that expands this much holds something else.
MAX_RATIO, RATIO_APPLIES_FROM = 200, 10**9
_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, RuntimeError, OSError)

# A name, a size, and a way to read it; a folder has no reader.
Member = tuple[str, int, Callable[[], IO[bytes] | None] | None]


def is_archive(path: Path) -> bool:
    return path.name.casefold().endswith(_SUFFIXES) and path.is_file()


def require_folder_or_archive(path: Path) -> None:
    if not (path.is_dir() or is_archive(path)):
        refuse_unsupported_format(path)
        raise UserError(f"{path} is neither a folder nor a .zip or .tar archive.")


def archive_stem(path: Path) -> str:
    return next((path.name[: -len(end)] for end in _SUFFIXES if path.name.casefold().endswith(end)), path.name)


def is_web_page(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(512).lstrip(b"\xef\xbb\xbf \t\r\n").lower().startswith((b"<!doctype", b"<html", b"<head"))


def unpack(archive: Path, target: Path, extra_files: dict[str, str] | None = None) -> None:
    """`target` appears whole or not at all."""
    if is_web_page(archive):
        raise UserError(f"{archive} is a web page, not an archive. Download the file itself, with a browser.")
    target.parent.mkdir(parents=True, exist_ok=True)
    log.info("Unpacking %s", archive)
    with tempfile.TemporaryDirectory(prefix=".unpacking-", dir=target.parent) as scratch:
        staged = Path(scratch) / "content"
        staged.mkdir()
        try:
            _extract(archive, staged)
        except _DAMAGE as error:
            cause = str(error).splitlines()[0] if str(error) else type(error).__name__
            raise UserError(
                f"Cannot unpack {archive} ({cause}). If it is an incomplete download or is damaged, get it again."
            ) from None
        for name, text in (extra_files or {}).items():
            (staged / name).write_text(text)
        try:
            staged.rename(target)
        except OSError:
            if not target.is_dir():  # Otherwise another process unpacked it first.
                raise


def _extract(archive: Path, folder: Path) -> None:
    with archive.open("rb") as file:
        is_zip = file.read(2) == b"PK"
    if is_zip:
        with zipfile.ZipFile(archive) as zipped:
            _write_members(archive, _zip_members(zipped), folder)
    else:
        with tarfile.open(archive) as tarred:
            _write_members(archive, _tar_members(archive, tarred), folder)


def _write_members(archive: Path, members: Iterator[Member], folder: Path) -> None:
    limit = min(MAX_BYTES, max(RATIO_APPLIES_FROM, MAX_RATIO * archive.stat().st_size))
    listed, total = [], 0
    for name, size, read in members:
        relative = PurePosixPath(name.replace("\\", "/"))
        if relative.is_absolute() or ".." in relative.parts:
            raise UserError(f"Refusing {archive}: its member {name!r} would land outside the dataset's folder.")
        total += size
        listed.append((folder / relative, read))
        if total > limit or len(listed) > MAX_MEMBERS:
            raise UserError(
                f"Refusing {archive}: it expands past the limit of {size_text(limit)} or {MAX_MEMBERS:,} files. "
                "If you trust it, unpack it yourself and give the folder."
            )
    if total > shutil.disk_usage(folder).free:
        raise UserError(f"{archive} needs {size_text(total)}, more than is free in {folder.parents[1]}.")
    for path, read in listed:
        (path.parent if read else path).mkdir(parents=True, exist_ok=True)
        if read and (source := read()):
            with source, path.open("wb") as file:
                shutil.copyfileobj(source, file)


def _zip_members(zipped: zipfile.ZipFile) -> Iterator[Member]:
    for member in zipped.infolist():
        name = member.filename
        if not member.flag_bits & 0x800:
            with suppress(UnicodeError):  # macOS writes UTF-8 names without saying so.
                name = name.encode("cp437").decode()
        yield name, member.file_size, None if name.endswith(("/", "\\")) else partial(zipped.open, member)


def _tar_members(archive: Path, tarred: tarfile.TarFile) -> Iterator[Member]:
    """A link to another member becomes a copy of it, so no link reaches the disk."""
    for member in tarred:
        if member.isdir():
            yield member.name, 0, None
            continue
        try:
            source = tarred.extractfile(member)
        except KeyError:
            source = None
        if source is None:
            raise UserError(f"Refusing {archive}: its member {member.name!r} is not a file or a link to one inside it.")
        size = member.size if member.isfile() else source.seek(0, 2)
        yield member.name, size, partial(tarred.extractfile, member)
