"""A local output folder without a JVM, so that `verify` and `rollback` answer at once."""

import os
import shutil
from pathlib import Path

from spark_rec.spark.io.files import Location


class LocalLocation(Location):
    """Implements in Python the methods of `Location` that the ledger and the manifests need."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._text = f"file:{Path(path).expanduser().absolute()}"

    def exists(self) -> bool:
        return self.local_path.exists()

    def is_folder(self) -> bool:
        return self.local_path.is_dir()

    def modified(self) -> float:
        return self.local_path.stat().st_mtime

    def delete(self, recursive: bool = True) -> None:
        if not self.is_folder():
            self.local_path.unlink(missing_ok=True)
        elif recursive:
            shutil.rmtree(self.local_path)
        else:
            self.local_path.rmdir()
