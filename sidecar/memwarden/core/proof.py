"""Proof that a value comes from the gate. import-linter lets no other layer import this."""

from enum import Enum


class GateProof(Enum):
    GATE = "gate"
