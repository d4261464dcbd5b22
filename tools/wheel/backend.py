"""The build backend for `pip install .`. It leaves all to `./dev wheel`, which needs no conda to get its packages."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]


def version() -> str:
    return str(re.findall(r'"([0-9.]+)"', (ROOT / "opexpand/toolkit/version.h").read_text())[0])


def build_wheel(wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None) -> str:
    # pip isolates this process through variables that would also hide the packages of the build's own Pythons.
    hidden = ("PYTHONPATH", "PYTHONNOUSERSITE", "PIP_BUILD_TRACKER", "PIP_REQUIRE_VIRTUALENV")
    environment = {name: value for name, value in os.environ.items() if name not in hidden}
    environment["PATH"] += os.pathsep + os.path.dirname(sys.executable)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["bash", ROOT / "dev", "wheel", folder], env=environment, check=True)
        (wheel,) = Path(folder).iterdir()
        shutil.move(wheel, Path(wheel_directory, wheel.name))
    return wheel.name


def build_sdist(sdist_directory: str, config_settings: Any = None) -> str:
    """Of the last commit."""
    stem = f"opexpand-{version()}"
    info = f"--add-virtual-file={stem}/PKG-INFO:Metadata-Version: 2.1\nName: opexpand\nVersion: {version()}\n"
    archive = Path(sdist_directory, f"{stem}.tar.gz").resolve()
    subprocess.run(["git", "archive", f"--prefix={stem}/", info, "-o", archive, "HEAD"], cwd=ROOT, check=True)
    return archive.name
