"""One process of `serve --workers`. Only its supervisor runs it."""

import contextlib
import os
import pickle
import socket
import sys

from memwarden.app import serving
from memwarden.cli.admin import commands
from memwarden.cli.main import allow_guardian_imports
from memwarden.core.errors import SetupError
from memwarden.server import logs


def main() -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime has no other way to turn it all off
    supervisor = socket.socket(fileno=sys.stdin.fileno())
    with supervisor.makefile("rb") as orders:
        config, worker = pickle.load(orders)
    logs.set_up_from(lambda: config, os.environ)
    allow_guardian_imports(config)
    try:
        commands.run(serving.work(config, worker, supervisor))
    except SetupError as error:
        serving.report(supervisor, f"failed {error}")
        sys.exit(1)


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        main()
