"""The state directory, atomic writes, and noticing that files have changed."""

import contextlib
import os
import secrets
from collections.abc import Iterable, Mapping
from pathlib import Path
from stat import S_ISDIR

from memwarden.core.errors import SetupError

Snapshot = frozenset[tuple[str, int, int, int, int]]
_SUFFIXES = (".rego", ".yaml", ".yml", ".json")


def default_state_dir(environ: Mapping[str, str]) -> Path:
    xdg = Path(environ.get("XDG_STATE_HOME", ""))
    if xdg.is_absolute():  # The XDG specification says to ignore a relative one.
        return xdg / "memwarden"
    try:
        return Path(environ.get("HOME") or Path.home()) / ".local/state/memwarden"
    except RuntimeError:
        raise SetupError(
            "this user has no home directory; pass --state-dir or set MEMWARDEN_STATE_DIR"
        ) from None


def ensure_state_dir(path: Path) -> Path:
    """Create the directory for its owner alone. One that exists keeps its mode."""
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise SetupError(
            f"{path}: can't create the state directory ({error.strerror}); "
            "name a writable folder with --state-dir or MEMWARDEN_STATE_DIR"
        ) from None
    return path


def replace_file(path: Path, content: bytes) -> None:
    """A reader, or a start after a crash, finds the old file or the new one, whole."""
    draft = path.parent / f".{path.name}.{secrets.token_hex(8)}"
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def snapshot(paths: Iterable[Path]) -> Snapshot:
    """Differs from an earlier one if a file that could be loaded has come, gone or changed.

    Callers poll, because change notifications miss what matters here: a symlink's target, a folder
    that is replaced whole, and mounts from another machine.
    """
    files = set()
    folders: set[tuple[int, int]] = set()
    waiting = [(path, True) for path in paths]
    while waiting:
        path, named = waiting.pop()
        with contextlib.suppress(OSError):
            stat = path.stat()
            if not S_ISDIR(stat.st_mode):
                if named or path.suffix.lower() in _SUFFIXES:
                    files.add(
                        (str(path), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
                    )
            elif (stat.st_dev, stat.st_ino) not in folders:
                folders.add((stat.st_dev, stat.st_ino))
                waiting += ((each, False) for each in path.iterdir() if each.name[0] != ".")
    return frozenset(files)
