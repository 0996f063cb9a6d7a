import contextlib
import socket
import threading

from . import free_port


class Relay:
    """Forwards TCP from its own `port` to another on loopback, until it is told to misbehave.

    `edit` may change each piece of what the target sends.
    """

    def __init__(self, target_port, edit=bytes):
        self.target_port, self._edit = target_port, edit
        self.port = free_port()
        self.connections = 0  # made so far
        self._links = []
        self._flowing = threading.Event()
        self._flowing.set()
        self._listener = None
        self.resume()

    @property
    def bytes_moved(self):
        """Both ways, on the connections that exist."""
        return sum(link.bytes_moved for link in self._links)

    def cut(self):
        """Closes the connections that exist. New ones work."""
        links, self._links = self._links, []
        for link in links:
            link.close()

    def refuse(self):
        """Cuts, and takes no new connections until resume()."""
        if self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)
            self._accepting.join()
            self._listener.close()
            self._listener = None
        self.cut()

    def stall(self, new_too=True):
        """Moves no byte and tells neither side, not even of a close, until resume()."""
        for link in self._links:
            link.flowing.clear()
        if new_too:
            self._flowing.clear()

    def resume(self):
        self._flowing.set()
        for link in self._links:
            link.flowing.set()
        if not self._listener:
            self._listener = socket.create_server(("127.0.0.1", self.port))
            self._accepting = threading.Thread(target=self._accept, args=[self._listener], daemon=True)
            self._accepting.start()

    def _accept(self, listener):
        with contextlib.suppress(OSError):
            while True:
                near, _ = listener.accept()
                far = socket.socket()
                if far.connect_ex(("127.0.0.1", self.target_port)):
                    near.close()
                    far.close()
                    continue
                self.connections += 1
                self._links.append(_Link(near, far, self._flowing.is_set(), self._edit))


class _Link:
    def __init__(self, near, far, flowing, edit):
        self._sockets = near, far
        self.bytes_moved = 0
        self.flowing = threading.Event()
        if flowing:
            self.flowing.set()
        for source, sink, change in (near, far, bytes), (far, near, edit):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._pump, args=[source, sink, change], daemon=True).start()

    def close(self):
        sockets, self._sockets = self._sockets, ()
        for end in sockets:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        self.flowing.set()

    def _pump(self, source, sink, change):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                self.flowing.wait()
                sink.sendall(change(data))
                self.bytes_moved += len(data)
        self.flowing.wait()
        self.close()
