"""Packs an installation that was built with OPEXPAND_BUILD_PYTHON, and python/opexpand, into a wheel.

The libraries that go with it get names of their own, and so do their symbols. Otherwise the loader would mix them with
the copies that PyTorch, OpenVINO or the system have of libstdc++, Protobuf and TBB.
"""

import argparse
import platform
import re
import shutil
import subprocess
import tempfile
import tomllib
from pathlib import Path

from backend import ROOT, version
from wheel.wheelfile import WheelFile

EXTENSION = "_native.abi3.so"
# A plugin links to this one by its name.
OWN_LIBRARY = "libopexpand.so"
GLIBC = (2, 28)
# A process must have one unwinder, so a library that unwinds gets the system's, and no more than manylinux promises of
# it. Any other gets our copy, which has newer arithmetic.
UNWINDER = "libgcc_s.so.1"
LIBGCC = (7, 0, 0)
LARGEST_BYTES = 40_000_000
TAG = f"cp310-abi3-manylinux_{GLIBC[0]}_{GLIBC[1]}_{platform.machine()}"


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def of_compiler(kind: str, name: str) -> Path:
    """The environment's own "prog" or "file", so that the machine needs no binutils."""
    return Path(output_of("gcc", f"-print-{kind}-name={name}").strip())


def needed_by(file: Path) -> list[str]:
    return output_of("patchelf", "--print-needed", file).split()


def symbols_of(file: Path, kind: str) -> set[str]:
    lines = output_of(of_compiler("prog", "nm"), "--dynamic", kind, "--format=posix", file).splitlines()
    # An absolute symbol is the name of a version.
    return {line.split()[0].partition("@")[0] for line in lines if line.split()[1] != "A"}


def closure(folder: Path, roots: list[str]) -> list[str]:
    names = list(roots)
    for name in names:
        names += [each for each in needed_by(folder / name) if each not in names and (folder / each).exists()]
    return names


def check_system_versions(file: Path, unwinds: bool) -> None:
    needs = output_of(of_compiler("prog", "readelf"), "--version-info", file).partition("Version needs")[2]
    for library, newest in [("GLIBC", GLIBC), *([("GCC", LIBGCC)] if unwinds else [])]:
        for needed in re.findall(rf"Name: {library}_([0-9.]+)", needs):
            if tuple(map(int, needed.split("."))) > newest:
                raise SystemExit(f"{file.name} needs {library}_{needed}, which is too new for {TAG}")


def copy_privately(installed: Path, package: Path) -> None:
    names = closure(installed, [EXTENSION, "opexpand-ort"])
    foreign = [name for name in names[2:] if name != OWN_LIBRARY]
    file_names = {name: name.replace("lib", "libopexpand-", 1) if name in foreign else name for name in names}
    defined = {symbol for name in [*foreign, OWN_LIBRARY] for symbol in symbols_of(installed / name, "--defined-only")}
    system = symbols_of(of_compiler("file", "libc.so.6"), "--defined-only")
    private = {symbol for symbol in defined - system if "8opexpand" not in symbol}
    of_unwinder = symbols_of(installed / UNWINDER, "--defined-only")
    for name in names:
        file = package / ("" if name == EXTENSION else "_libraries") / file_names[name]
        file.parent.mkdir(exist_ok=True)
        shutil.copy(installed / name, file)
        output_of(of_compiler("prog", "strip"), "--strip-unneeded", file)
        undefined = symbols_of(file, "--undefined-only")
        unwinds = any(symbol.startswith("_Unwind_") for symbol in undefined)
        check_system_versions(file, unwinds)
        with tempfile.NamedTemporaryFile("w") as renames:
            used = symbols_of(file, "--defined-only") | (undefined - of_unwinder if unwinds else undefined)
            renames.writelines(f"{symbol} opexpand.{symbol}\n" for symbol in sorted(used & private))
            renames.flush()
            if used & private:
                output_of("patchelf", "--rename-dynamic-symbols", renames.name, file)
        edits = ["--set-rpath", "$ORIGIN/_libraries" if name == EXTENSION else "$ORIGIN", "--force-rpath"]
        output_of("patchelf", *edits, *(["--set-soname", file_names[name]] if name in foreign else []), file)
        ours = [each for each in needed_by(file) if each in foreign and not (unwinds and each == UNWINDER)]
        replaced = [word for each in ours for word in ("--replace-needed", each, file_names[each])]
        if replaced:
            output_of("patchelf", *replaced, file)


def write_metadata(installed: Path, folder: Path) -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    shutil.copytree(installed / "share/doc/opexpand", folder / "licenses")
    licences = sorted(path.relative_to(folder / "licenses") for path in folder.rglob("*") if path.is_file())
    fields = [
        "Metadata-Version: 2.4",
        f"Name: {project['name']}",
        f"Version: {version()}",
        f"Summary: {project['description']}",
        f"License-Expression: {project['license']}",
        *(f"License-File: {path}" for path in licences),
        f"Requires-Python: {project['requires-python']}",
        *(f"Requires-Dist: {each}" for each in project["dependencies"]),
        "Description-Content-Type: text/markdown",
    ]
    (folder / "METADATA").write_text("\n".join(fields) + "\n\n" + (ROOT / project["readme"]).read_text())
    (folder / "WHEEL").write_text(f"Wheel-Version: 1.0\nGenerator: opexpand\nRoot-Is-Purelib: false\nTag: {TAG}\n")
    scripts = "".join(f"{name} = {function}\n" for name, function in project["scripts"].items())
    (folder / "entry_points.txt").write_text("[console_scripts]\n" + scripts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("installed", type=Path)
    parser.add_argument("destination", type=Path)
    options = parser.parse_args()
    options.destination.mkdir(parents=True, exist_ok=True)
    path = options.destination / f"opexpand-{version()}-{TAG}.whl"
    with tempfile.TemporaryDirectory() as folder:
        package = Path(folder, "opexpand")
        shutil.copytree(ROOT / "python/opexpand", package, ignore=shutil.ignore_patterns("__pycache__"))
        copy_privately(options.installed / "lib/opexpand", package)
        write_metadata(options.installed, Path(folder, f"opexpand-{version()}.dist-info"))
        with WheelFile(path, "w") as wheel:
            wheel.write_files(folder)
    if path.stat().st_size > LARGEST_BYTES:
        raise SystemExit(f"{path} is larger than {LARGEST_BYTES} bytes")
    print(f"Wrote {path}, of {path.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
