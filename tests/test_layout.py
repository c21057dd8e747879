"""The rules of CONTRIBUTING.md that import-linter can't hold."""

import ast
import re
from collections import Counter, defaultdict
from pathlib import Path

import memwarden

PACKAGE = Path(memwarden.__file__).parent
MODULES = {
    path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_bytes())
    for path in PACKAGE.rglob("*.py")
    if path.parent.name != "v1"
}
ENTRY_POINTS = {"cli/main.py", "cli/worker.py"}


def test_no_folder_has_more_than_25_modules():
    sizes = Counter(Path(name).parent for name in MODULES)
    assert {folder: size for folder, size in sizes.items() if size > 25} == {}


def test_a_class_name_has_one_meaning():
    """The client has a class of its own for many of the sidecar's, under the same name."""
    homes = defaultdict(list)
    for name, tree in MODULES.items():
        for node in tree.body:
            if isinstance(node, ast.ClassDef):
                homes[node.name, name.startswith("client/")].append(name)
    assert {key: names for key, names in homes.items() if len(names) > 1} == {}


def test_only_an_entry_point_changes_the_environment_or_the_import_path():
    write = re.compile(
        r"os\.environ(\[.*\] = | \|= |\.(setdefault|update|pop)\()|os\.putenv"
        r"|sys\.path(\.(append|insert|extend)\(| \+?= )"
    )
    writers = {name for name, tree in MODULES.items() if write.search(ast.unparse(tree))}
    assert writers <= ENTRY_POINTS
