"""The device's end of a connection: a pseudo-terminal, or a socket that only this computer can reach."""

import os
import re
import select
import socket
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Protocol

from qpilot._errors import InputError

_CHUNK = 4096


class End(Protocol):
    name: str  # the PORT that a host opens

    def send(self, data: bytes) -> None:
        """As on a wire, what nobody takes is lost."""

    def receive(self, seconds: float) -> bytes:
        """What comes first within this time."""


def open_end(port: str | None, stack: ExitStack) -> End:
    try:
        if "://" in (port or "") or not hasattr(os, "openpty"):
            return _Socket(port or "socket://127.0.0.1:0", stack)
        return _Terminal(port, stack)
    except OSError as error:
        raise InputError(f"Cannot offer the device at {port}: {error.strerror}.") from None


class _Terminal:
    def __init__(self, link: str | None, stack: ExitStack) -> None:
        import tty

        if link and Path(link).is_symlink() and not Path(link).exists() and _is_ours(Path(link)):
            Path(link).unlink()
        self._own, far = os.openpty()
        stack.callback(os.close, self._own)
        stack.callback(os.close, far)  # while it is open, hosts may come and go
        tty.setraw(far)
        os.set_blocking(self._own, False)
        self.name = link or os.ttyname(far)
        if link:
            Path(link).symlink_to(os.ttyname(far))
            stack.callback(Path(link).unlink, missing_ok=True)

    def send(self, data: bytes) -> None:
        with suppress(BlockingIOError):
            os.write(self._own, data)

    def receive(self, seconds: float) -> bytes:
        return os.read(self._own, _CHUNK) if select.select([self._own], [], [], seconds)[0] else b""


def _is_ours(link: Path) -> bool:
    """Whether a device that was killed may have left this link."""
    return str(link.readlink()).startswith(("/dev/pts/", "/dev/ttys"))


class _Socket:
    def __init__(self, url: str, stack: ExitStack) -> None:
        found = re.fullmatch(r"socket://(?:localhost|127\.0\.0\.1):(\d{1,5})", url)
        if not found or int(found[1]) >= 2**16:
            raise InputError(
                f"The device listens on this computer alone: give socket://localhost:7777, not {url}."
            )
        self._server = stack.enter_context(socket.create_server(("127.0.0.1", int(found[1]))))
        self._host: socket.socket | None = None
        self.name = f"socket://127.0.0.1:{self._server.getsockname()[1]}"
        stack.callback(self._hang_up)

    def send(self, data: bytes) -> None:
        with suppress(OSError):  # a host that has gone is noticed by the next read
            if self._host:
                self._host.send(data)

    def receive(self, seconds: float) -> bytes:
        if not select.select([self._host or self._server], [], [], seconds)[0]:
            return b""
        if self._host is None:
            self._host = self._server.accept()[0]
            self._host.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._host.setblocking(False)
            return b""
        with suppress(OSError):
            if received := self._host.recv(_CHUNK):
                return received
        self._hang_up()
        return b""

    def _hang_up(self) -> None:
        if self._host:
            self._host.close()
        self._host = None
