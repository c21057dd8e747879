"""Keeps a long-running process's memory small, and its garbage collections short."""

import ctypes
import gc
import platform

_M_ARENA_MAX = -8


def prepare() -> None:
    """Before any thread starts. glibc would give each its own arena, and keep what it frees."""
    gc.set_threshold(50_000, 10, 20)  # imports make no garbage
    if libc := _glibc():
        libc.mallopt(_M_ARENA_MAX, 1)


def settle() -> None:
    """Once everything is loaded."""
    # One search makes more objects than the default threshold, and frees them all by itself.
    gc.set_threshold(20_000, 10, 20)
    gc.freeze()  # what is loaded by now stays, so no collection need walk it during a call
    if libc := _glibc():
        libc.malloc_trim(0)


def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
