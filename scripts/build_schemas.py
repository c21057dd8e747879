"""Writes the JSON Schemas of the manifest and the configuration to schemas/.

Run it after changing their models. With --check it only fails if a file is out of date.
"""

import argparse
import sys
from pathlib import Path

from memwarden.cli.admin.json_schemas import schema_text

ROOT = Path(__file__).resolve().parents[1]


def main() -> str | None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="change nothing")
    parser.add_argument("--folder", type=Path, default=ROOT / "schemas", help="where they go")
    arguments = parser.parse_args()
    for name in ("memory", "config"):
        file, wanted = arguments.folder / f"{name}.schema.json", schema_text(name)
        if file.exists() and file.read_text("utf-8") == wanted:
            continue
        if arguments.check:
            return f"{file} doesn't match its model. Run `make schemas`."
        file.parent.mkdir(exist_ok=True)
        file.write_text(wanted, "utf-8", newline="\n")
    return None


if __name__ == "__main__":
    sys.exit(main())
