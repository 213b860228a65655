"""Decides whether a command only reads, so that a trial may run it without asking."""

from __future__ import annotations

import re
import shlex
from itertools import groupby
from pathlib import PureWindowsPath

_ANY = ".*"
_PROGRAMS = {
    **dict.fromkeys(("fc-list", "getconf", "lsb_release", "lscpu", "nproc", "uname"), _ANY),
    **dict.fromkeys(("ioreg", "sw_vers", "system_profiler", "vm_stat"), _ANY),  # macOS
    **dict.fromkeys(("systeminfo", "ver", "where"), _ANY),  # Windows
    **dict.fromkeys(("cd", "cut", "grep", "head", "tail", "tr", "true", "wc", "which"), _ANY),
    "file": r"-b [^-].*",
    "hostname": "",
    "ldconfig": "-p",
    "nvidia-smi": r"((-L|-q|-x|--list-gpus|--help|-i \S+|--(id|format|query)\S*)( |$))*",
    "sysctl": r"(-[an] ?)?(\w[\w.]*( |$))*",
    "whoami": "",
    "wmic": r"\w+ get [\w, ]*(/format:\w+|/value)?",
}
"""Programs that report something, each with a pattern for the arguments with which they only do."""

_GIT_REPORTS = (
    "--version blame cat-file check-ignore describe diff diff-files diff-index diff-tree "
    "for-each-ref log ls-files ls-tree merge-base name-rev rev-list rev-parse shortlog show "
    "show-ref status version"
)
_GIT_LISTING = r"(-[alrv]+|--(all|list|no-color|show-current|(contains|points-at)([ =]\w\S*)?))"
_GIT = {
    **dict.fromkeys(_GIT_REPORTS.split(), r"(?!.*--(output|ext-diff)).*"),
    **dict.fromkeys(("branch", "tag"), rf"({_GIT_LISTING}( |$))*"),
    "config": r"(--(global|local) )?(-l|--list|(--get\S* |get )?[\w-]+\.\S+)",
    "remote": r"(-v|get-url \S+)?",
    "symbolic-ref": r"((-q|--quiet|--short) )*HEAD( --short)?",
}
_GIT_OPTIONS = re.compile(r"(-C|--git-dir|--work-tree)(=.*)?|--no-pager|--no-optional-locks")
_SHELL = re.compile(r'(?i)("[^"]*\\|\S*\\)?(cmd|command)(\.exe|\.com)?"? /c "?(.*?)"?')
_DISCARD = re.compile(r"(?i)\s[12&]?> ?(/dev/null|nul|&[12])(?=\s|$)")
_SEPARATORS = ("|", "&&", "||", ";")
_READERS = ("cut", "file", "git", "grep", "head", "tail", "wc")


def is_query(words: list[str], may_read_files: bool = True) -> bool:
    """Return whether the command only reports. One word is read as a whole command line.

    That is the form in which a shell takes a command, and in which Windows reports every command.
    """
    if len(words) == 3 and _program(words[0]) in ("sh", "bash") and words[1] == "-c":
        words = words[2:]
    commands = _split(words[0]) if len(words) == 1 else [words]
    if not (commands and all(map(_only_reports, commands))):
        return False
    return may_read_files or not any(_program(command[0]) in _READERS for command in commands)


def _split(line: str) -> list[list[str]]:
    """Return the commands of a line, or none if it has shell syntax that could write."""
    if through_cmd := _SHELL.fullmatch(line):
        line = through_cmd[4]
    if re.search(r"""[`\n]|\$\(|\\["']""", line.strip()):
        return []
    lexer = shlex.shlex(_DISCARD.sub("", line), posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.escape, lexer.commenters = True, "", ""
    try:
        words = list(lexer)
    except ValueError:
        return []
    if any(re.fullmatch(r"[();<>|&]+", word) and word not in _SEPARATORS for word in words):
        return []
    parts = groupby(words, _SEPARATORS.__contains__)
    return [list(part) for is_separator, part in parts if not is_separator]


def _only_reports(words: list[str]) -> bool:
    if not words:
        return False
    name, arguments, patterns = _program(words[0]), words[1:], _PROGRAMS
    if name == "git":
        while arguments and (option := _GIT_OPTIONS.fullmatch(arguments[0])):
            arguments = arguments[2 if option[1] and not option[2] else 1 :]
        name, arguments, patterns = "".join(arguments[:1]), arguments[1:], _GIT
    return name in patterns and bool(re.fullmatch(patterns[name], " ".join(arguments), re.DOTALL))


def _program(path: str) -> str:
    return PureWindowsPath(path).name.lower().removesuffix(".exe")
