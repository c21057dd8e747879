"""Packs policies/ into the package, compiled, so that the shipped policies need no `opa`.

Run it after changing policies/. With --check it only fails if the packed copy is out of date.
"""

import argparse
import json
import os
import sys
import zipfile
from pathlib import Path

from memwarden.core.errors import SetupError
from memwarden.policy import opa
from memwarden.policy.engine import read_sources
from memwarden.policy.modules import Module
from memwarden.policy.strict import inspect

ROOT = Path(__file__).resolve().parents[1]


def contents(folder: Path) -> dict[str, bytes]:
    schema = json.loads((folder / "input.schema.json").read_bytes())
    modules = [
        Module(f"shipped {Path(source.path).name}", source.text, opa.parse(source))
        for source in read_sources([folder])
    ]
    inspect(modules, (), (), {}, schema)
    described = [{"path": m.path, "text": m.text, "tree": m.tree} for m in modules]
    return {
        "input.schema.json": json.dumps(schema).encode(),
        "modules.json": json.dumps(described).encode(),
        "policy.wasm": opa.build(modules),
    }


def packed(archive: Path) -> dict[str, bytes]:
    if not archive.exists():
        return {}
    with zipfile.ZipFile(archive) as files:
        return {name: files.read(name) for name in files.namelist()}


def main() -> str | None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="change nothing")
    parser.add_argument("--source", type=Path, default=ROOT / "policies", help="the Rego folder")
    arguments = parser.parse_args()
    # Another version of opa compiles to other bytes, so the one that `make` installed comes first.
    os.environ["PATH"] = os.pathsep.join([str(ROOT / ".tools/bin"), *os.get_exec_path()])
    archive = ROOT / "sidecar/memwarden/policy/shipped.zip"
    try:
        wanted = contents(arguments.source)
    except SetupError as error:
        return str(error)
    if wanted == packed(archive):
        return None
    if arguments.check:
        return (
            f"{archive.relative_to(ROOT)} doesn't match policies/, or was built by another "
            "version of opa. Run scripts/build_policies.py."
        )
    with zipfile.ZipFile(archive, "w") as files:
        for name, content in wanted.items():
            files.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return None


if __name__ == "__main__":
    sys.exit(main())
