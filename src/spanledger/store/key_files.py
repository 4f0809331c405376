"""Files of sorted 64-bit numbers. Each number is a key's last 40 bits, and then the number of a block that has it.

A file is named after its checksum and is never changed. One that is missing or damaged is only not used.
"""

import mmap
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from hashlib import file_digest
from pathlib import Path
from typing import TYPE_CHECKING

from xxhash import xxh3_128, xxh3_128_hexdigest

from spanledger.errors import UnavailableError

if TYPE_CHECKING:
    from numpy import uint64
    from numpy.typing import ArrayLike, NDArray

_BLOCK_BITS = 24
_NUMBER = "<u8"
_MOST_BYTES = 64 << 20  # a file is in memory while it grows, and each one more is one more search
_DRAFT = "keys.draft"
_OWN_NAME = re.compile(rf"[0-9a-f]{{32}}|{re.escape(_DRAFT)}")


class KeyFiles:
    """NumPy is imported late, since a small ledger has no such files."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._checked: set[str] = set()

    def is_sound(self, name: str) -> bool:
        """Return whether the file is there, and had its checksum when this process first used it."""
        with suppress(OSError):
            if name not in self._checked:
                with (self._folder / name).open("rb") as file:
                    if file_digest(file, xxh3_128).hexdigest() == name:
                        self._checked.add(name)
            return name in self._checked and (self._folder / name).exists()
        return False

    def has_room(self, name: str) -> bool:
        return (self._folder / name).stat().st_size < _MOST_BYTES

    def blocks_with(self, names: Iterable[str], keys: Collection[int]) -> tuple[set[int], set[str]]:
        """Return the blocks that have any of the keys, and the files that could not be searched."""
        import numpy

        wanted = _numbers(numpy.fromiter(keys, _NUMBER, len(keys)), 0)
        blocks, unread = set[int](), set[str]()
        for name in names:
            try:
                if not self.is_sound(name):
                    raise FileNotFoundError
                # It is mapped for one search only, or its pages would count as this process's memory.
                with (self._folder / name).open("rb") as file:
                    numbers = numpy.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), _NUMBER)
            except (OSError, ValueError):
                unread.add(name)
                continue
            places, keys_left = numbers.searchsorted(wanted), wanted
            while len(places):
                keys_left, places = keys_left[places < len(numbers)], places[places < len(numbers)]
                block = numbers[places] - keys_left
                is_found = block < 1 << _BLOCK_BITS
                blocks.update(numpy.unique(block[is_found]).tolist())
                keys_left, places = keys_left[is_found], places[is_found] + 1
        return blocks, unread

    def write(self, keys: "ArrayLike", block: int, earlier: str | None) -> str:
        """Write a file with one block's keys and all that an earlier file has. Return its name."""
        import numpy

        numbers = numpy.unique(_numbers(keys, block))
        try:
            if earlier is not None:
                known = numpy.fromfile(self._folder / earlier, _NUMBER)
                if xxh3_128_hexdigest(known.data) != earlier:
                    self._checked.discard(earlier)
                    raise UnavailableError(f"{self._folder / earlier} is damaged, and will be made again")
                numbers = numpy.insert(known, known.searchsorted(numbers), numbers)
            name = xxh3_128_hexdigest(numbers.data)
            self._folder.mkdir(exist_ok=True)
            # NumPy's `tofile` misses a full disk in the last bytes. And a search may have mapped a file of this name.
            (self._folder / _DRAFT).write_bytes(numbers.data)
            (self._folder / _DRAFT).replace(self._folder / name)
        except OSError as error:
            raise UnavailableError(f"cannot write in {self._folder}: {error}") from error
        self._checked.add(name)
        return name

    def keep_only(self, names: Collection[str]) -> None:
        """Delete the other key files, as far as that is allowed. Whatever else is in the folder is not ours."""
        for path in self._folder.glob("*"):
            if path.name not in names and _OWN_NAME.fullmatch(path.name):
                self._checked.discard(path.name)
                with suppress(OSError):
                    path.unlink()


def _numbers(keys: "ArrayLike", block: int) -> "NDArray[uint64]":
    import numpy

    numbers: NDArray[uint64] = numpy.sort(numpy.asarray(keys).astype(_NUMBER) << _BLOCK_BITS | block)
    return numbers
