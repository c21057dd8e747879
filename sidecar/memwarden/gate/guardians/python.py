"""A user's own guardian, loaded by import path."""

import asyncio
import inspect
import pkgutil
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any

from memwarden.core.errors import SetupError
from memwarden.gate.guardian import Review, Ruling

_THREADS = 16


class PythonGuardian:
    def __init__(self, review: Callable[[Review], Any]) -> None:
        self._review = review
        self._is_async = inspect.iscoroutinefunction(review)
        self._threads = asyncio.Semaphore(_THREADS)

    @staticmethod
    def load(path: str, options: Mapping[str, object], where: str) -> "PythonGuardian":
        """`path` names a function, an object with `review`, or a class to call with `options`."""
        try:
            found = pkgutil.resolve_name(path)
        except Exception as error:
            raise SetupError(
                f"{where}: can't import {path}: {type(error).__name__}: {error}. Write it as "
                "package.module:name, and install the package or put it beside this file."
            ) from None
        if inspect.isclass(found):
            try:
                found = found(**options)
            except Exception as error:
                raise SetupError(
                    f"{where}: can't make {path}: {type(error).__name__}: {error}. "
                    "Check its `options`."
                ) from None
        elif options:
            raise SetupError(f"{where}: {path} isn't a class, so it takes no `options`.")
        review = getattr(found, "review", found)
        if not callable(review):
            raise SetupError(f"{where}: {path} needs a method `review(self, review)`.")
        return PythonGuardian(review)

    async def review(self, review: Review) -> Ruling:
        answer = self._review(review) if self._is_async else await self._in_thread(review)
        ruling: Ruling = await answer if inspect.isawaitable(answer) else answer
        return ruling

    async def _in_thread(self, review: Review) -> Any:
        """A daemon thread: one that hangs can't be stopped, and mustn't hold up shutdown."""
        loop = asyncio.get_running_loop()
        done: Future[Any] = Future()
        done.set_running_or_notify_cancel()

        def run() -> None:
            try:
                done.set_result(self._review(review))
            except BaseException as error:
                done.set_exception(error if isinstance(error, Exception) else RuntimeError())
            if not loop.is_closed():
                loop.call_soon_threadsafe(self._threads.release)

        await self._threads.acquire()
        threading.Thread(target=run, name="guardian", daemon=True).start()
        return await asyncio.wrap_future(done)
