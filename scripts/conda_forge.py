"""Install packages from conda-forge in a folder, on a machine that may have no conda.

python scripts/conda_forge.py FOLDER PACKAGE...
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler


def install(folder: Path, packages: list[str], platform: str | None = None) -> None:
    """The default platform is this machine's."""
    target = rattler.Subdir(platform) if platform else rattler.Subdir.current()
    system = [] if platform else rattler.VirtualPackage.detect()
    solving = rattler.solve(
        ["conda-forge"], packages, platforms=[target, "noarch"], virtual_packages=system
    )
    records = asyncio.run(solving)
    megabytes = sum(record.size or 0 for record in records) / 1e6
    print(f"From conda-forge: {len(records)} packages, {megabytes:.0f} MB.", flush=True)
    asyncio.run(rattler.install(records, folder, platform=target, show_progress=True))


if __name__ == "__main__":
    try:
        install(Path(sys.argv[1]).resolve(), sys.argv[2:])
    except Exception as error:  # rattler's errors have no base class of their own
        sys.exit(f"The install from conda-forge failed. {str(error).strip()}")
    os._exit(0)  # rattler's threads sometimes crash Python while it shuts down
