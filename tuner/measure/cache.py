"""Compiled programs, kept between runs and shared between the nodes of a cluster."""

import contextlib
import dataclasses
import json
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tuner.digest import digest
from tuner.errors import TunerError
from tuner.measure.kernel import Kernel, Usage


class BuildCache:
    """Holds each unit's library once, and a link to it named after each program.

    Every write is atomic, since other runs may read the cache or build the same program.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(exist_ok=True)

    def __contains__(self, key: str) -> bool:
        return (self._folder / f"{key}.so").exists()

    def kernel(self, key: str, parameters: tuple[str, ...]) -> Kernel:
        library, usage = (self._folder / f"{key}.so").resolve(), self.read(key)
        return Kernel(key, str(library), parameters, usage and Usage(**usage))

    def publish(self, library: Path, programs: Mapping[str, Usage | None]) -> None:
        name = f"unit-{digest(list(programs))}.so"
        with self._staging() as staging:
            Path(shutil.copy(library, staging)).replace(self._folder / name)
            for key, usage in programs.items():
                if usage is not None:
                    self.write(key, dataclasses.asdict(usage))
                (staging / key).symlink_to(name)
                (staging / key).replace(self._folder / f"{key}.so")

    def read(self, key: str) -> Any:
        """The JSON value written under a key; None if there is none."""
        try:
            return json.loads((self._folder / f"{key}.json").read_bytes())
        except (OSError, ValueError):
            return None

    def write(self, key: str, value: Any) -> None:
        with self._staging() as staging:
            (staging / key).write_text(json.dumps(value), encoding="utf-8")
            (staging / key).replace(self._folder / f"{key}.json")

    @contextlib.contextmanager
    def _staging(self) -> Iterator[Path]:
        try:
            with tempfile.TemporaryDirectory(dir=self._folder) as folder:
                yield Path(folder)
        except OSError as error:
            raise TunerError(
                f"Cannot write to the build cache {self._folder}: {error.strerror}."
            ) from None
