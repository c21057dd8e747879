"""The file of exported heads, which an auditor keeps where the database's users can't reach it."""

import json
from dataclasses import dataclass
from pathlib import Path

from memwarden.app.replacing import replace_file
from memwarden.cli.item_input import BadUsage
from memwarden.domain.limits import MIB
from memwarden.text import decode
from memwarden.v1 import audit_pb2 as pb

_KEYS = {"store": str, "chain": str, "number": int, "tip": str}


@dataclass(frozen=True, slots=True)
class Exported:
    org: str
    heads: list[pb.AuditHead]


def read(file: Path) -> Exported:
    try:
        with file.open("rb") as stream:
            data = stream.read(MIB + 1)
        if len(data) > MIB:
            raise ValueError("it's over the limit of 1 MiB")
        document = json.loads(decode(data))
    except OSError as error:
        raise BadUsage(f"can't read {file}: {error.strerror}") from None
    except json.JSONDecodeError as error:
        raise BadUsage(f"can't read {file}: line {error.lineno} isn't JSON") from None
    except (ValueError, RecursionError) as error:
        raise BadUsage(f"can't read {file}: {error}") from None
    try:
        org, heads = document["org"], document["heads"]
        if isinstance(org, str) and isinstance(heads, list) and heads:
            return Exported(org, list(map(_head, heads)))
    except (KeyError, TypeError, ValueError):
        pass
    raise BadUsage(f"{file} isn't a file that --export-heads wrote")


def check_org(file: Path, exported: Exported, org: str) -> None:
    if exported.org != org:
        whose = f'the org "{exported.org}"' if exported.org else "the operators' log (--operator)"
        raise BadUsage(f"{file} has the heads of {whose}, which isn't the log that was checked")


def write(file: Path, reply: pb.VerifyAuditResponse) -> None:
    """All at once, so that a failure leaves the earlier heads."""
    if not (heads := [{key: getattr(head, key) for key in _KEYS} for head in reply.heads]):
        raise BadUsage(f"{file} was not written: the log has no records yet")
    text = json.dumps({"org": reply.org, "heads": heads}, indent=2) + "\n"
    try:
        if file.exists() and not file.is_file():  # such as a pipe
            file.write_text(text, "utf-8")
        else:
            replace_file(file.resolve(), text.encode())
    except OSError as error:
        raise BadUsage(f"can't write {file}: {error.strerror}") from None


def _head(given: dict[str, object]) -> pb.AuditHead:
    head = pb.AuditHead()
    for key, kind in _KEYS.items():
        if type(given[key]) is not kind:
            raise TypeError
        setattr(head, key, given[key])
    return head
