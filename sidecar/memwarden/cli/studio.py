"""`memwarden studio`."""

import socket
import threading
import webbrowser
from typing import TYPE_CHECKING, Annotated

from typer import Option

from memwarden.cli.connection import connected, raw_connection
from memwarden.cli.items import Address, Timeout
from memwarden.core.errors import SetupError

if TYPE_CHECKING:
    from memwarden.client import Client
    from memwarden.client.raw import RawClient


Browser = Annotated[bool, Option(help="Open Studio's link in a browser, besides printing it.")]


def studio(
    port: Annotated[
        int, Option(min=0, max=65535, help="On 127.0.0.1. Any free one by default.")
    ] = 0,
    browser: Browser = True,
    address: Address = None,
    timeout: Timeout = 30,
) -> None:
    """See and steer memory in a browser, with the rights of MEMWARDEN_TOKEN."""
    with connected(address, None, timeout) as client, raw_connection(address, timeout) as raw:
        show(client, raw, port, browser=browser)


def show(client: "Client", raw: "RawClient", port: int, *, browser: bool) -> None:
    """Until it's interrupted."""
    import asyncio
    import contextlib
    import signal

    from memwarden.studio.site import serving

    async def run() -> None:
        stopped = asyncio.Event()
        with contextlib.suppress(NotImplementedError):  # on Windows
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopped.set)
        async with serving(client, raw, listener) as link:
            print(f"Studio is at {link}\nThe link works once. Ctrl-C stops Studio.", flush=True)
            if browser:  # a browser in the terminal doesn't return
                threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()
            await stopped.wait()

    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise SetupError(f"can't listen on port {port}: {error.strerror}") from None
    with listener, contextlib.suppress(KeyboardInterrupt):
        asyncio.run(run())
