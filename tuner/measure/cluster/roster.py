"""The coordinator's picture of its workers: who they are, and which recordings they hold."""

import os
import socket
from collections.abc import Collection

from tuner.measure.cluster.messages import Member

#: The cores of one worker that are worth proposing for, as it gets a single batch at a time.
_MOST_CORES = 8


class Roster:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        #: By name, in the order of their last replies.
        self.members: dict[str, Member] = {}
        self._files: dict[str, set[str]] = {}
        self._host_folders = {socket.gethostname(): folder}
        #: For each host whose processes differ in their TMPDIR, the one that holds their locks.
        self.lock_folders: dict[str, str] = {}

    @property
    def width(self) -> int:
        """The cores that can compile at once. Workers that share cores take turns."""
        places = {(member.host, member.cores) for member in self.members.values()}
        return sum(min(len(cores), _MOST_CORES) for _, cores in places)

    @property
    def has_own_threads(self) -> bool:
        """Whether a worker is a thread of this process."""
        own = socket.gethostname(), os.getpid()
        return any((member.host, member.process) == own for member in self.members.values())

    def is_on(self, cores: frozenset[int]) -> bool:
        """Whether a worker uses one of these cores of this machine."""
        host = socket.gethostname()
        return any(member.host == host and member.cores & cores for member in self.members.values())

    def heard_from(self, member: Member) -> None:
        self.members.pop(member.name, None)
        self.members[member.name] = member
        first = self._host_folders.setdefault(member.host, member.folder)
        if first != member.folder:
            self.lock_folders[member.host] = first

    def keep_only(self, names: Collection[str]) -> None:
        self.members = {name: member for name, member in self.members.items() if name in names}

    def files(self, name: str) -> set[str]:
        """Those that were sent to a worker, for the caller to update."""
        return self._files.setdefault(name, set())

    def lacking(self, name: str, files: frozenset[str]) -> frozenset[str]:
        is_local = self.members[name].folder == self._folder
        return frozenset() if is_local else files - self.files(name)

    def nearest(self, names: Collection[str], files: frozenset[str]) -> str:
        """The worker to which the least data would have to travel."""
        sizes = {file: os.path.getsize(file) for file in files}
        return min(names, key=lambda name: sum(sizes[f] for f in self.lacking(name, files)))
