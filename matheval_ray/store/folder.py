"""A folder on local, NFS or object storage. A file appears whole or not at all, and passing errors are retried."""

import errno
import json
import os
import time
import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
from pyarrow import fs

from matheval_ray.errors import DamagedError, InputError, StorageError, StorageFullError
from matheval_ray.inputs.secrets import refuse_credentials

T = TypeVar("T")

RETRY_DELAYS = (0.1, 0.3, 1, 2, 4, 8, 15)
IO_THREADS = 16
_FULL = (errno.ENOSPC, errno.EDQUOT)
_LASTING = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST, errno.ENAMETOOLONG)


@lru_cache(maxsize=256)
def _connect(uri: str) -> tuple[fs.FileSystem, str]:
    try:
        filesystem, path = fs.FileSystem.from_uri(uri)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"Cannot open {uri}: {error}. Check the URI and the credentials in the environment.") from None
    return filesystem, path.rstrip("/")


def in_threads(function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    with ThreadPoolExecutor(IO_THREADS) as threads:
        return list(threads.map(function, items))


class Folder:
    """Holds only its address, so that it pickles without credentials."""

    def __init__(self, uri: str | os.PathLike[str]) -> None:
        uri = os.fspath(uri).removeprefix("file://")
        refuse_credentials(uri, "The storage URI")
        self.is_local = "://" not in uri
        self.uri = os.path.abspath(os.path.expanduser(uri)) if self.is_local else uri

    def __str__(self) -> str:
        return self.uri

    def __truediv__(self, name: str) -> "Folder":
        if self.is_local:
            return Folder(os.path.join(self.uri, name))
        base, mark, query = self.uri.partition("?")
        return Folder(f"{base.rstrip('/')}/{name}{mark}{query}")

    @property
    def name(self) -> str:
        return os.path.basename(self.uri if self.is_local else self.uri.partition("?")[0].rstrip("/"))

    def _attempt(self, name: str, action: Callable[[fs.FileSystem, str], T]) -> T:
        filesystem, base = (fs.LocalFileSystem(), self.uri) if self.is_local else _connect(self.uri)
        delays = iter(RETRY_DELAYS)
        while True:
            try:
                return action(filesystem, f"{base}/{name}".rstrip("/"))
            except FileNotFoundError:
                raise
            except OSError as error:
                if error.errno in _FULL:
                    raise StorageFullError(
                        f"{self} is full. Free some space, then run the same command again."
                    ) from None
                lasting = error.errno in _LASTING or "ACCESS_DENIED" in str(error) or "NO_SUCH_BUCKET" in str(error)
                if lasting or (delay := next(delays, None)) is None:
                    raise StorageError(f"Cannot use {self / name}: {error}") from None
                time.sleep(delay)

    def write(self, name: str, data: bytes) -> None:
        def upload(filesystem: fs.FileSystem, path: str) -> None:
            with filesystem.open_output_stream(path, compression=None) as stream:
                stream.write(data)

        def replace(_: fs.FileSystem, path: str) -> None:
            target = Path(path)
            target.parent.mkdir(parents=True, exist_ok=True)
            draft = target.with_name(f"{target.name}.{uuid.uuid4().hex[:8]}.tmp")
            try:
                with draft.open("wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                draft.replace(target)
            finally:
                draft.unlink(missing_ok=True)
            directory = os.open(target.parent, os.O_RDONLY)
            with suppress(OSError):  # some network filesystems can't sync a directory
                os.fsync(directory)
            os.close(directory)

        self._attempt(name, replace if self.is_local else upload)

    def use(self, name: str, action: Callable[[pa.NativeFile], T]) -> T:
        """Run `action` on the open file, and again if storage fails under it."""

        def opened(filesystem: fs.FileSystem, path: str) -> T:
            with filesystem.open_input_file(path) as file:
                return action(file)

        return self._attempt(name, opened)

    def read(self, name: str) -> bytes:
        return self.use(name, lambda file: bytes(file.read()))

    def read_json(self, name: str) -> Any:
        """For files that get replaced. An object store is asked for a size and then for bytes, which may be newer."""
        for _ in range(5):
            with suppress(ValueError):
                return json.loads(self.read(name))
        raise DamagedError(f"{self / name} is not JSON. Restore it from a copy.")

    def exists(self, name: str) -> bool:
        return self._attempt(name, lambda filesystem, path: bool(filesystem.get_file_info(path).is_file))

    def _entries(self, name: str) -> list[fs.FileInfo]:
        return self._attempt(name, lambda f, path: list(f.get_file_info(fs.FileSelector(path, allow_not_found=True))))

    def files(self, name: str = "") -> dict[str, int]:
        """The size of each file in a subfolder, by name."""
        return {entry.base_name: entry.size for entry in self._entries(name) if entry.is_file}

    def folders(self, name: str = "") -> list[str]:
        return sorted(entry.base_name for entry in self._entries(name) if entry.type == fs.FileType.Directory)

    def delete(self, names: Iterable[str]) -> None:
        def remove(name: str) -> None:
            with suppress(FileNotFoundError):
                self._attempt(name, lambda filesystem, path: filesystem.delete_file(path))

        in_threads(remove, names)
