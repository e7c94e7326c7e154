"""The package's own files: as an archive for a cluster's executors, and as a digest of its version."""

import hashlib
import tarfile
import zipfile
from collections.abc import Iterator
from functools import cache
from importlib import metadata, resources
from importlib.resources.abc import Traversable
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from spark_rec.errors import ConfigError

_PACKAGE = "spark_rec"
_FROM_THE_CLUSTER = "pyspark"


@cache
def code_digest(*part: str) -> str:
    """Return a digest of the package or a folder of it, which is the same in a folder and in a zip."""
    digest = hashlib.sha256()
    for name, file in _files(resources.files(".".join([_PACKAGE, *part])), _PACKAGE):
        digest.update(name.encode() + hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()


def write_archive(target: Path) -> None:
    """A `.zip` gets the package alone. A `.tar.gz` also gets its dependencies, as installed here."""
    if not target.name.endswith((".zip", ".tar.gz")):
        raise ConfigError(f"{target} must end in .tar.gz, for --archives, or in .zip, for --py-files.")
    own = dict(_files(resources.files(_PACKAGE), _PACKAGE))
    # A job that is submitted meanwhile gets the earlier archive, whole.
    partial = target.with_name(f"{target.name}.partial")
    try:
        if target.suffix == ".zip":
            with zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as zipped:
                for name, file in own.items():
                    zipped.writestr(name, file.read_bytes())
        else:
            with tarfile.open(partial, "w:gz", compresslevel=1, dereference=True) as tar:
                for name, path in (own | dict(_dependency_files())).items():
                    tar.add(str(path), name)
        partial.replace(target)
    except OSError as error:
        raise ConfigError(f"Cannot write {target}: {error}. Name a file in a writable folder.") from None
    finally:
        partial.unlink(missing_ok=True)


def _files(folder: Traversable, name: str) -> Iterator[tuple[str, Traversable]]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.is_file():
            yield f"{name}/{entry.name}", entry
        elif entry.name != "__pycache__":
            yield from _files(entry, f"{name}/{entry.name}")


def _dependency_files() -> Iterator[tuple[str, Path]]:
    todo, seen = [metadata.distribution(_PACKAGE)], {_FROM_THE_CLUSTER}
    while todo:
        for needed in map(Requirement, todo.pop().requires or []):
            name = canonicalize_name(needed.name)
            if name not in seen and (needed.marker is None or needed.marker.evaluate({"extra": ""})):
                seen.add(name)
                todo.append(installed := metadata.distribution(name))
                for file in installed.files or []:
                    # Scripts lie outside the import path, and a slim image deletes listed bytecode.
                    if ".." not in file.parts and (path := Path(file.locate())).is_file():
                        yield str(file), path
