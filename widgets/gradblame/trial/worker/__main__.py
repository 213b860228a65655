"""Starts a server or the watchdog. Run by its path, since gradblame may not be on `sys.path`."""

import gc
import os
import runpy
import sys
from pathlib import Path
from types import ModuleType

if __name__ == "__main__":
    role, *arguments = sys.argv[1:]
    sys.path.append(str(Path(__file__).parents[3]))
    if role == "watchdog":
        # The package's `__init__` would import the judge and NumPy, which take most of the time.
        package = sys.modules["gradblame.trial"] = ModuleType("gradblame.trial")
        package.__path__ = [str(Path(__file__).parents[1])]
        from gradblame.trial.process.watchdog import watch

        watch(int(arguments[0]))
        os._exit(0)
    gc.disable()  # until a worker starts: collections would take a fifth of the imports' time
    # Threads that spin while they wait make a trial ten times slower on a busy machine.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    replies = os.dup(1)  # only replies go through this pipe: what libraries print goes to stderr
    os.dup2(2, 1)
    os.write(replies, b"\n")
    if role == "spare" and sys.platform == "linux":  # now, since importing NumPy starts threads
        linux = runpy.run_path(str(Path(__file__).with_name("isolation") / "linux.py"))
        if linux["allows_namespaces"]():
            linux["enter_user_namespace"]()
    from gradblame.trial.worker.server import serve

    serve(role == "fork", replies, modules=arguments)
