"""The project's address on GitHub, from which Colab opens a notebook and installs gradblame."""

from __future__ import annotations

import re
from dataclasses import dataclass

BRANCH = "gh-pages"
"""Colab opens only files in a repository, so the site is published as a branch."""


@dataclass(frozen=True)
class Repository:
    path: str
    """OWNER/NAME."""

    @classmethod
    def at(cls, address: str) -> Repository:
        found = re.fullmatch(r"https://github\.com/([\w-]+/[\w.-]+?)(?:\.git)?/?", address)
        if found is None:
            raise ValueError(f"{address} is not of the form https://github.com/OWNER/NAME")
        return cls(found[1])

    @property
    def requirement(self) -> str:
        return f"git+https://github.com/{self.path}"

    def on_colab(self, file: str) -> str:
        """Return the address at which Colab opens a notebook of the published site."""
        return f"https://colab.research.google.com/github/{self.path}/blob/{BRANCH}/{file}"
