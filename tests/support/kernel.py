"""A real IPython kernel, driven as JupyterLab drives it."""

import re
from contextlib import contextmanager
from dataclasses import dataclass, field

from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import KernelManager

from support.command import TIMEOUT, environment


@dataclass
class Executed:
    error: str = ""
    """The name of the exception that ended the cell."""
    text: str = ""
    """Everything that it showed, as plain text."""
    displays: list = field(default_factory=list)
    metadata: list = field(default_factory=list)
    """Of each display."""
    status: str = ""
    """The latest text of a display that is updated, such as a trial's progress."""
    statuses: list = field(default_factory=list)
    """Each text that it has had."""


class Kernel:
    def __init__(self, client, interrupt):
        self._client, self.interrupt = client, interrupt

    def run(self, code, cell_id=None, deleted=(), history=True, interrupt_at=None, **metadata):
        """Run a cell. It is interrupted once it has shown the text `interrupt_at`."""
        content = {"code": code, "silent": False, "store_history": history, "stop_on_error": False}
        metadata |= {"cellId": cell_id, "deletedCells": list(deleted)}
        request = self._client.session.msg("execute_request", content, metadata=metadata)
        self._client.shell_channel.send(request)
        executed = Executed()
        for message in _answers(request, self._client.get_iopub_msg):
            if message["content"].get("execution_state") == "idle":
                break
            _collect(message["msg_type"], message["content"], executed)
            if interrupt_at and interrupt_at in executed.text + executed.status:
                interrupt_at = self.interrupt()
        reply = next(_answers(request, self._client.get_shell_msg))
        executed.error = reply["content"].get("ename", "")
        return executed


def _answers(request, receive):
    while True:
        message = receive(timeout=TIMEOUT)
        if message["parent_header"].get("msg_id") == request["header"]["msg_id"]:
            yield message


def _collect(kind, content, executed):
    if kind == "stream":
        executed.text += content["text"]
    elif kind == "error":
        executed.text += re.sub(r"\x1b\[[\d;]*m", "", "\n".join(content["traceback"])) + "\n"
    elif kind == "update_display_data":
        executed.status = content["data"].get("text/plain", "")
        executed.statuses.append(executed.status)
    elif kind == "display_data" and content["data"] and "text/plain" not in content["data"]:
        executed.displays[-1] = content["data"] | executed.displays[-1]  # a report's widget
        executed.metadata[-1] |= content["metadata"]
    elif kind in ("display_data", "execute_result") and content["data"]:
        executed.displays.append(content["data"])
        executed.metadata.append(content["metadata"])
        executed.text += content["data"]["text/plain"] + "\n"


@contextmanager
def running_kernel(python, folder):
    manager = KernelManager()
    manager._kernel_spec = KernelSpec(argv=[str(python), "-m", "ipykernel", "-f={connection_file}"])
    manager.start_kernel(cwd=folder, env=environment(IPYTHONDIR=str(folder / ".ipython")))
    client = manager.client()
    client.start_channels()
    try:
        client.wait_for_ready(TIMEOUT)
        yield Kernel(client, manager.interrupt_kernel)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
