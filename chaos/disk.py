"""A folder whose disk can be filled: a tmpfs of its own, or without the right to mount, a limit on files' size."""

import resource
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

SIZE = "size=2g"


class Disk:
    def __init__(self, folder: Path) -> None:
        self.dir = folder
        folder.mkdir(parents=True)
        mount = subprocess.run(["mount", "-t", "tmpfs", "-o", SIZE, "tmpfs", str(folder)], capture_output=True)
        self.is_mounted = mount.returncode == 0

    def resize(self, size: str) -> bool:
        return subprocess.run(["mount", "-o", f"remount,{size}", str(self.dir)], capture_output=True).returncode == 0

    @contextmanager
    def full(self, pid: int, largest_file: int) -> Iterator[None]:
        if self.is_mounted:
            # This fails if the files have grown meanwhile.
            while not self.resize(f"size={shutil.disk_usage(self.dir).used + 4096}"):
                pass
        else:
            limit_files(pid, largest_file + 100)
        try:
            yield
        finally:
            if self.is_mounted:
                self.resize(SIZE)
            else:
                limit_files(pid, resource.RLIM_INFINITY)

    def release(self) -> None:
        if self.is_mounted:
            shutil.copytree(self.dir, self.dir.with_name("disk-copy"))
            subprocess.run(["umount", str(self.dir)], check=True)


def limit_files(pid: int, size: int) -> None:
    with suppress(ProcessLookupError):
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
