"""Describes the machine, the installed libraries and the commit under test."""

import os
import platform
import subprocess
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LIBRARY_PATHS = ["src", "python", "Cargo.toml", "Cargo.lock"]
DIRTY_SUFFIX = "-dirty"
PACKAGES = (
    "numpy scikit-learn scikit-learn-intelex faiss-cpu fastkmeanspp bkmeans ckmeans k-means-constrained "
    "kmodes pandas pyarrow dask"
)


def read_proc_field(file_name, name):
    """Returns the field `name` of /proc/`file_name`, or an empty string if there is no such field."""
    for line in Path("/proc", file_name).read_text().splitlines():
        key, _, value = line.partition(":")
        if key.strip() == name:
            return value.strip()
    return ""


def _read_output(*command):
    return subprocess.check_output(command, text=True).strip()


def describe_environment(interpreters, scale):
    """Returns what all rows of a results file share. `interpreters` maps a package to its own Python."""
    import nucleate

    processor = read_proc_field("cpuinfo", "model name") or platform.machine()
    if family := read_proc_field("cpuinfo", "cpu family"):
        processor += f" (family {family})"  # virtual machines often hide the model
    versions = {
        package: distribution.version
        for package in PACKAGES.split()
        for distribution in metadata.distributions(name=package)
    }
    for package, python in interpreters.items():
        code = f"from importlib.metadata import version; print(version({package!r}))"
        versions[package] = f"{_read_output(python, '-c', code)}, on {_read_output(python, '--version')}"
    return {
        "processor": processor,
        "core_count": os.process_cpu_count(),
        "simd_level": nucleate.simd_level(),
        "memory_gib": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30),
        "system": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        "versions": versions,
        "scale": scale,
    }


def get_library_commit():
    """Returns the last commit that changed `LIBRARY_PATHS`, marked if they have uncommitted changes."""
    commit = _read_output("git", "-C", ROOT, "log", "-1", "--format=%h", "--", *LIBRARY_PATHS)
    changes = _read_output("git", "-C", ROOT, "status", "--porcelain", "--", *LIBRARY_PATHS)
    return commit + (DIRTY_SUFFIX if changes else "")


def make_worker_variables():
    """Returns the environment variables that give every library all cores and its best kernels."""
    variables = {
        name: value
        for name, value in os.environ.items()
        if not name.endswith("_NUM_THREADS") and not name.startswith("OPENBLAS_")
    }
    if "avx512f" in read_proc_field("cpuinfo", "flags").split():
        # The OpenBLAS in faiss's wheel does not recognize newer processors and would select a pre-AVX kernel.
        variables["OPENBLAS_CORETYPE"] = "SkylakeX"
    return variables
