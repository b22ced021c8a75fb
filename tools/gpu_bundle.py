"""Builds one file that runs tools/gpu.py on a machine with no network.

    python tools/gpu_bundle.py gpu-proof.pyz
    python3 gpu-proof.pyz [options of tools/gpu.py]     # on the machine with the GPU

It holds the committed project with its history, and the wheels of what adbench needs beside torch,
JAX, flax and pytest. That machine needs git and Python 3.12 on x86-64 Linux. Nothing is installed
there: the wheels are unpacked into a temporary environment, behind the machine's own packages.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

from common import ROOT

from adbench.system.git import git

FOR_THE_PROOF = ["nvidia-ml-py", "pytest-benchmark", "pytest-xdist"]
# torch, JAX and pytest bring the first four, and the proof installs nothing, so it needs no uv.
LEFT_OUT = ("numpy-", "pytest-", "pygments-", "setuptools-", "uv-")
UNUSED = re.compile(r"/(tests|sample_data|pdfcorefonts|afm)/|\.(pyi|c)$|^fontTools/.*\.so$")
PLATFORMS = ["manylinux_2_28_x86_64", "manylinux_2_27_x86_64", "manylinux2014_x86_64"]
MAIN = """
import os, pathlib, site, subprocess, sys, tempfile, venv, zipfile

with tempfile.TemporaryDirectory(prefix="adbench-proof-") as name:
    folder = pathlib.Path(name)
    zipfile.ZipFile(sys.argv[0]).extractall(folder)
    clone, wheels, env = folder / "adbench", folder / "unpacked", folder / "env"
    git = ["git", "-c", "advice.detachedHead=false"]
    subprocess.run([*git, "clone", "-q", folder / "history.bundle", clone], check=True)
    venv.create(env, symlinks=True)
    lines = [f"import site; site.addsitedir({each!r})" for each in site.getsitepackages()]
    (packages,) = env.glob("lib/*/site-packages")
    (packages / "proof.pth").write_text("\\n".join([*lines, str(wheels), str(clone), ""]))
    script = env / "bin" / "adbench"
    script.write_text(f"#!{env}/bin/python\\nfrom adbench.cli import main\\nmain()\\n")
    script.chmod(0o755)
    os.environ["PATH"] = f"{env}/bin{os.pathsep}{os.environ['PATH']}"
    os.environ.setdefault("ADBENCH_CACHE", str(folder / "cache"))
    sys.exit(subprocess.run([env / "bin/python", clone / "tools/gpu.py", *sys.argv[1:]]).returncode)
"""


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("bundle", type=Path)
    target = parser.parse_args().bundle
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        git(ROOT, "bundle", "create", "--quiet", str(folder / "history.bundle"), "HEAD")
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:"]
        download += ["--python-version=3.12", *(f"--platform={each}" for each in PLATFORMS)]
        download += [f"--constraint={ROOT / 'constraints.txt'}", f"--dest={folder / 'wheels'}"]
        subprocess.run([*download, *needs, *FOR_THE_PROOF], check=True)
        # The wheels are unpacked, since LZMA makes them a third smaller.
        with zipfile.ZipFile(target, "w", zipfile.ZIP_LZMA) as bundle:
            bundle.writestr("__main__.py", MAIN, zipfile.ZIP_STORED)
            bundle.write(folder / "history.bundle", "history.bundle", zipfile.ZIP_STORED)
            for path in folder.glob("wheels/*"):
                if not path.name.lower().startswith(LEFT_OUT):
                    with zipfile.ZipFile(path) as wheel:
                        for inner in wheel.namelist():
                            if not UNUSED.search(inner):
                                bundle.writestr(f"unpacked/{inner}", wheel.read(inner))
    print(f"Wrote {target}: {target.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
