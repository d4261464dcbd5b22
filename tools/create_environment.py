"""Installs an environment.yml with py-rattler, for machines that have no conda, mamba or micromamba."""

import argparse
import asyncio
import os
from pathlib import Path

import rattler
import yaml


async def create(file: Path, prefix: Path) -> None:
    environment = yaml.safe_load(file.read_bytes())
    records = await rattler.solve(
        environment["channels"], environment["dependencies"], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, prefix, show_progress=False)
    print(f"Installed {len(records)} packages", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("prefix", type=Path)
    options = parser.parse_args()
    asyncio.run(create(options.file, options.prefix))
    # rattler's worker threads can outlive the interpreter's shutdown, and crash it.
    os._exit(0)
