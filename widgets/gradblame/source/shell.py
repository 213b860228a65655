"""Runs a notebook's cells in an IPython shell, without a kernel."""

from __future__ import annotations

import ast
import atexit
import builtins
import os
import re
import sys
import tempfile
import textwrap
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from IPython.core.displaypub import DisplayPublisher
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.syspathcontext import prepended_to_syspath
from IPython.utils.text import SList
from traitlets.config import Config

from gradblame.model.errors import GradblameError
from gradblame.model.site import Source
from gradblame.source import lines
from gradblame.source.cell_names import cell_number
from gradblame.source.cells import python_of, split_magics

_SKIPPED_MAGICS = {
    *("pip", "conda", "mamba", "micromamba", "uv", "sx", "system", "sc", "!"),  # run commands
    *("debug", "pdb", "edit", "gui", "matplotlib", "pylab"),  # need a person or a front end
    *("autoreload", "aimport"),  # modules are read once, as they are now
}
_SKIPPED_MODULES = ("IPython.core.magics.script",)  # %%bash, %%sh, %%script and others


class _PlainPublisher(DisplayPublisher):
    """Prints displays as text, and clears nothing: IPython's own prints a terminal's escapes."""

    def clear_output(self, wait: bool = False) -> None:
        pass


class CellShell(InteractiveShell):
    """Runs cells as Jupyter does, except that errors propagate and shell commands are skipped."""

    on_skip: Callable[[str], None]
    """Is given the text of each shell line or magic that is not run."""
    edited_text: Callable[[Path], str | None]
    """Returns the text that stands in for a file, if there is one."""
    compile: Any
    prefilter_manager: Any
    also_skipped: tuple[str, ...] = ()
    keeps_outputs = False
    _skipped_any = False
    _cell = ""
    _output: object = ""
    remade_folders: list[str]
    """See `forgive_folders`."""

    @classmethod
    def start(cls, main: ModuleType) -> CellShell:
        """Return the process's shell. It reads no profile of the user's, and keeps no history."""
        config = Config({"HistoryManager": {"enabled": False, "hist_file": ":memory:"}})
        with tempfile.TemporaryDirectory() as folder:
            shell: CellShell = cls.instance(
                config=config,
                ipython_dir=folder,
                user_module=main,
                display_pub_class=_PlainPublisher,
            )
            shell.db, shell.remade_folders = {}, []
        del shell.user_ns["exit"], shell.user_ns["quit"]  # Python's own keep the exit status
        vars(builtins)["get_ipython"] = shell.get_ipython  # for imported modules
        atexit.unregister(shell.atexit_operations)
        return shell

    def parse(self, cell: Source) -> list[ast.stmt]:
        """Return the cell's statements. Tracebacks and findings will quote this cell."""
        self._cell, file = cell.file, f"<{cell.file}>"
        text = python_of(cell.text)
        if "\n" not in text.strip():  # IPython lets a cell of one line leave out the "%"
            magic = self.prefilter_manager.prefilter_lines(text.strip())
            text = text.replace(text.strip(), magic)
        code = (line for line in text.split("\n") if line.strip()[:1] not in ("", "#"))
        if indent := re.match(r"[ \t]+", next(code, "")):  # IPython takes that off every line
            text = re.sub(f"(?m)^{indent[0]}", "", text)
        lines.remember(file, text)
        if name := _report_name(cell.text):
            self.user_ns[name] = AbsentReport()
        tree: ast.Module = self.compile.ast_parse(text, file)
        match tree.body:
            case [*_, ast.Expr(value=value) as last] if self.keeps_outputs:
                keep = ast.parse(
                    f"get_ipython().keep_output({cell_number(file)})", mode="eval"
                ).body
                assert isinstance(keep, ast.Call)
                for node in ast.walk(keep):
                    ast.copy_location(node, last)
                last.value, keep.args = keep, [*keep.args, value]
        return tree.body

    def keep_output(self, number: int, value: object) -> None:
        """Store a cell's last value as Jupyter does: in `_`, `__`, `___`, `_3` and `Out[3]`."""
        if value is not None:
            names = self.user_ns
            if names.get("_", "") is self._output:  # or else the user has bound it
                names.update(___=names.get("__"), __=self._output, _=value)
                self._output = value
            names[f"_{number}"] = names["Out"][number] = value

    def forgive_folders(self) -> None:
        """Let the cells make each folder once more. Their run in the kernel has made it already."""
        mkdir, made = os.mkdir, set()

        def make_again(path: Any, *args: Any, **options: Any) -> None:
            folder = Path(os.fsdecode(path)).absolute()
            is_first = folder not in made
            made.add(folder)
            try:
                mkdir(path, *args, **options)
            except FileExistsError:
                if sys._getframe(1).f_locals.get("exist_ok") or not (is_first and folder.is_dir()):
                    raise
                self.remade_folders.append(str(folder))

        os.mkdir = make_again

    def execute(self, cell: Source, statements: list[ast.stmt]) -> None:
        """Run some of the statements that `parse` returned."""
        with self.compile.extra_flags(ast.PyCF_ALLOW_TOP_LEVEL_AWAIT):
            code = self.compile(ast.Module(statements, []), f"<{cell.file}>", "exec")
        if coroutine := eval(code, self.user_ns):
            self.loop_runner(coroutine)

    def run(self, cell: Source) -> None:
        self.execute(cell, self.parse(cell))

    def skip(self, text: str) -> None:
        self._skipped_any = True
        short = textwrap.shorten(text.replace("`", "'"), 60, placeholder=" …")
        self.on_skip(f"`{short}` in {self._cell}")

    def run_line_magic(self, magic_name: str, line: str, _stack_depth: int = 1) -> Any:
        text = f"%{magic_name} {line}".strip()
        loads = magic_name in ("load_ext", "reload_ext", "unload_ext")
        if (line if loads else magic_name).strip().startswith("gradblame"):
            return None  # the caller does the watching
        is_needless = loads and line.strip() in _SKIPPED_MAGICS
        if is_needless or self._is_skipped(magic_name, self.find_line_magic(magic_name)):
            self.skip(text)
            return None
        if magic_name in ("cd", "pushd") and self._skipped_any:
            self._check_folder(self.var_expand(line, _stack_depth), text)
        try:
            return super().run_line_magic(magic_name, line, _stack_depth + 1)
        except ModuleNotFoundError:
            if not loads:
                raise
        self.skip(text)  # an extension of another front end, such as Colab's
        return None

    def run_cell_magic(self, magic_name: str, line: str, cell: str) -> Any:
        if self._is_skipped(magic_name, self.find_cell_magic(magic_name)):
            self.skip(f"%%{magic_name} {line}".strip())
            return None
        return super().run_cell_magic(magic_name, line, cell)

    def system(self, cmd: str) -> None:
        self.skip(f"!{cmd}")

    def getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> Any:
        self.skip(f"!{cmd}")
        return SList() if split else ""

    def safe_execfile(self, fname: Any, *where: Any, **options: Any) -> None:
        """Run a file for `%run`, with its edit if it has one."""
        path = Path(fname).expanduser().resolve()
        if (text := self.edited_text(path)) is None:
            super().safe_execfile(fname, *where, **options)
            return
        lines.remember(str(path), text)
        with prepended_to_syspath(str(path.parent)):
            try:
                exec(compile(text, str(path), "exec", dont_inherit=True), *where)
            except SystemExit as stop:
                if stop.code:
                    raise

    def showtraceback(self, *_args: Any, **_options: Any) -> None:
        """Raise the error that a magic such as `%run` has caught and wants to print."""
        if (error := sys.exception()) is not None:
            raise error

    showsyntaxerror = showtraceback

    def init_virtualenv(self) -> None:
        """Leave `sys.path` as it is."""

    def enable_gui(self, gui: Any = None) -> None:
        """Do nothing. Matplotlib calls this in any IPython shell."""

    def _is_skipped(self, name: str, magic: Any) -> bool:
        if magic is None or name in _SKIPPED_MAGICS or name in self.also_skipped:
            return True
        return getattr(magic, "__module__", "") in _SKIPPED_MODULES

    def _check_folder(self, line: str, text: str) -> None:
        """Raise if the folder is missing. IPython would go on, and work in the wrong folder."""
        folder = " ".join(word for word in line.split() if not word.startswith("-")).strip("'\"")
        if (
            folder
            and not Path(os.path.expandvars(folder.replace("\\ ", " "))).expanduser().is_dir()
        ):
            raise GradblameError(
                f"`{text}` in {self._cell} finds no such folder, perhaps because a shell line "
                "before it was skipped. Run that line yourself first."
            )


class AbsentReport:
    """Stands in for the report of a skipped `%%gradblame`, so that later cells can use it."""

    def __getattr__(self, name: str) -> AbsentReport:
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def __call__(self, *_args: object, **_options: object) -> AbsentReport:
        return self

    def __getitem__(self, _key: object) -> AbsentReport:
        return self

    def __iter__(self) -> Any:
        return iter(())

    def __len__(self) -> int:
        return 0

    def __repr__(self) -> str:
        return "(gradblame's magics are skipped here)"


def _report_name(cell: str) -> str | None:
    words = split_magics(cell)[0].replace("=", " ").split()
    if "%%gradblame" in words and "--report" in words[:-1]:
        return words[words.index("--report") + 1]
    return None
