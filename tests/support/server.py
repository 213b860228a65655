"""A web server on loopback, which stands for a host outside a trial."""

import socketserver
import threading
from contextlib import contextmanager


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        self.server.received.append(self.request.recv(4096))
        self.request.sendall(b"HTTP/1.0 200 OK\r\n\r\n")


@contextmanager
def listening():
    """Yield a server with its `port`, what it has `received`, and a line of code to `upload`."""
    with socketserver.TCPServer(("127.0.0.1", 0), _Handler) as server:
        server.port, server.received = server.server_address[1], []
        server.upload = (
            "import urllib.request as web; web.build_opener(web.ProxyHandler({}))"
            f".open('http://127.0.0.1:{server.port}')"
        )
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
