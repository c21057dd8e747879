"""What the `knowledge` commands print. Stored text is shown, never obeyed, by a terminal."""

import sys
from collections import Counter
from collections.abc import Mapping, Sequence

from memwarden.cli import item_output
from memwarden.cli.item_output import moment, preview, scope
from memwarden.cli.knowledge_import import Report
from memwarden.cli.memory_output import table
from memwarden.cli.terminal import counted, line, misused, note, safe
from memwarden.client import (
    Commit,
    Diffs,
    File,
    FileHits,
    FoundFile,
    ListedFile,
    TurnContext,
    Written,
)
from memwarden.text import text_if_any

_SHORT = 12
_PATHS_NAMED = 3


def written(verb: str, result: Written, *, as_json: bool) -> None:
    if as_json:
        item_output.as_json(result)
        return
    what = f"{verb} {_paths(result.changed_paths)}" if result.changed_paths else "Nothing changed"
    state = f"at revision {result.revision}" if result.revision else "empty"
    print(line(f"{what} in {scope(result)}, which is {state}."))
    _redacted(Counter(each.entity for each in result.decision.redactions))


def body(file: File) -> None:
    if file.data is None:
        _text(file.content or "")
    elif not sys.stdout.isatty():
        sys.stdout.buffer.write(file.data)
    elif (text := text_if_any(file.data)) is not None:
        _text(text)
    else:
        misused(f"it isn't text ({counted(file.size, 'byte')}); send the output to a file")


def shadows(found: FoundFile) -> None:
    files = [("shown", found.file), *(("hidden", each) for each in found.shadows)]
    table(("", "Path", "Tier", "Bytes", "Changed"), ((s, *_row(f)) for s, f in files), {"Bytes"})


def entries(listed: Sequence[ListedFile]) -> None:
    if listed:
        rows = ((*_row(each.file), ", ".join(each.shadows)) for each in listed)
        table(("Path", "Tier", "Bytes", "Changed", "Shadows"), rows, {"Bytes"})
    else:
        note("No files.")


def hits(result: FileHits) -> None:
    if not result:
        note("Nothing found.")
    for hit in result:
        where = f"{hit.path}:{hit.start_line}-{hit.end_line}"
        heading = f"{hit.score:.3f}  {where}  [{scope(hit)}]  {' > '.join(hit.headings)}"
        print(f"{line(heading).rstrip()}\n       {preview(hit.content)}")
    if result.truncated:
        note("The lowest hits were left out: the reply was too large.")


def context(turn: TurnContext) -> None:
    if not (turn.documents or turn.skills):
        note("Nothing under always/, and no skills.")
    for each in turn.documents:
        print(line(f"==> {each.path} [{scope(each)}] <=="))
        print(safe(each.content or "").rstrip("\n"), end="\n\n")
    if turn.skills:
        rows = ((each.name, each.tier, " ".join(each.description.split())) for each in turn.skills)
        table(("Skill", "Tier", "Description"), rows, set())


def commits(listed: Sequence[Commit], *, more: bool) -> None:
    if not listed:
        note("No commits.")
        return
    rows = (
        (
            each.revision[:_SHORT],
            moment(each.time),
            scope(each),
            " via ".join(filter(None, (each.author_user, each.author_agent))),
            preview(each.message.partition("\n")[0]),
            _paths(each.paths),
        )
        for each in listed
    )
    table(("Revision", "Time", "Tier", "Author", "Message", "Files"), rows, set())
    if more:
        note("There are more: raise --limit.")


def diffs(result: Diffs) -> None:
    if not result.diffs:
        note("No differences.")
    for each in result.diffs:
        _text(each.patch or f"{each.path} was {each.kind}, with no lines to show\n")
    if result.truncated:
        note("Later files were left out: the reply was too large. Narrow it with --path.")


def imported(report: Report, *, as_json: bool) -> None:
    if as_json:
        item_output.as_json(report)
        return
    for each in report.refused:
        note(f"refused {each.path}: {each.cause}")
    print(
        f"Wrote {counted(report.written, 'file')} in {counted(report.commits, 'commit')}; "
        f"{report.unchanged:,} unchanged, {len(report.skipped):,} skipped, "
        f"{len(report.refused):,} refused."
    )
    _redacted(report.redacted)


def _text(text: str) -> None:
    """Exact for a pipe or a file, whatever the locale."""
    if sys.stdout.isatty():
        print(safe(text), end="" if text.endswith("\n") else "\n")
    else:
        sys.stdout.buffer.write(text.encode())


def _row(file: File) -> tuple[str, ...]:
    return file.path, scope(file), f"{file.size:,}", moment(file.update_time)


def _paths(paths: Sequence[str]) -> str:
    more = len(paths) - _PATHS_NAMED
    return ", ".join(paths[:_PATHS_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def _redacted(counts: Mapping[str, int]) -> None:
    if counts:
        print(line(f"Redacted {', '.join(f'{n:,} {entity}' for entity, n in counts.items())}."))
