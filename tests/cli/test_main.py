import os

import pytest

from memwarden.cli import main

QUIET, NO_FORK = {"GRPC_VERBOSITY": "NONE"}, {"GRPC_ENABLE_FORK_SUPPORT": "0"}


@pytest.mark.parametrize(
    ("command", "given", "wanted"),
    [
        ("serve --workers 2", {}, NO_FORK),
        ("policy scan candidate", {}, NO_FORK),
        ("doctor", {}, QUIET | NO_FORK),
        ("search serve", {}, QUIET),
        ("policy explain", {}, QUIET),
        ("policy test", {}, {}),
        ("demo", {}, {}),
        ("audit list", {"GRPC_VERBOSITY": "INFO"}, {"GRPC_VERBOSITY": "INFO"}),
    ],
)
def test_grpc_is_configured_for_the_command(monkeypatch, command, given, wanted):
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", environ := dict(given))
        main._configure_grpc(command.split())
    assert environ == wanted
