"""Reading the files that hold a token, a key or certificates."""

from pathlib import Path

from memwarden.text import encoding_of

_MAX_BYTES = 1024 * 1024


def read_small(name: str, file: Path) -> str:
    """Raises ValueError, with the setting's `name`."""
    try:
        with file.open("rb") as stream:
            data = stream.read(_MAX_BYTES + 1)
    except OSError as error:
        # A token or a key that was given in place of its file's path must not be quoted.
        is_path = not (file.name.startswith("eyJ") or "-----" in str(file))
        shown = file if is_path else "it as a path"
        raise ValueError(f"{name}: can't read {shown}: {error.strerror}") from None
    if len(data) > _MAX_BYTES:
        raise ValueError(f"{name}: {file} is larger than 1 MiB")
    return data.decode(encoding_of(data), "replace")  # a comment in a PEM file may be in any
