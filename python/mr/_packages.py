"""Packages for the tasks. The client fetches them, so the nodes need no internet."""

import importlib.machinery
import importlib.util
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence

from mr._fingerprint import fingerprint
from mr._folders import cached
from mr._modules import files_of
from mr._outcomes import JobError
from mr._progress import say

PYTHON = "{}.{}".format(*sys.version_info)
# Such as `x86_64-linux-gnu`, or `darwin`.
PLATFORM = importlib.machinery.EXTENSION_SUFFIXES[0].removesuffix(".so").split("-", 2)[-1]

# As PEP 723 gives it.
_METADATA = re.compile(r"(?m)^# /// script\s*$\s(?P<content>(^#(| .*)$\s)+?)^# ///\s*$")
_SIMPLE = re.compile(r"\s*([A-Za-z0-9][\w.-]*)\s*(?:==\s*([\w.+!-]+))?\s*")
# A wheel for glibc 2.28, which RHEL 8 has, runs on any later system.
_GLIBC_VERSIONS = range(28, 4, -1)


def of_script() -> tuple[str, ...]:
    """The dependencies in the running script's inline metadata."""
    path = getattr(sys.modules["__main__"], "__file__", None)
    if not path or not os.path.isfile(path):
        return ()
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        block = _METADATA.search(file.read())
    if not block:
        return ()
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        return tuple(tomllib.loads(re.sub(r"(?m)^# ?", "", block["content"])).get("dependencies", ()))
    except tomllib.TOMLDecodeError as error:
        raise JobError(f"the inline metadata of {path} is no TOML: {error}") from None


def without_ours(requirements: Iterable[str]) -> list[str]:
    return [one for one in requirements if not re.match(r"\s*mr[-_.]mapreduce\b(?![-_.])", one, re.I)]


def installed_version(requirement: str) -> str | None:
    """For one that is just a name, or a name with the version that is installed here."""
    import importlib.metadata

    simple = _SIMPLE.fullmatch(requirement)
    try:
        version = importlib.metadata.version(simple[1]) if simple else None
    except importlib.metadata.PackageNotFoundError:
        return None
    return version if simple and simple[2] in (None, version) else None


def fetch(requirements: Sequence[str], platform: str) -> str:
    """A folder with these and all that they need. A bare name gets the version that is here, so that pickles
    pass between the two."""
    pinned = [
        f"{one}=={version.partition('+')[0]}"
        if "=" not in one and (version := installed_version(one))
        else one
        for one in requirements
    ]
    versions = [os.stat(one).st_mtime_ns for one in pinned if os.sep in one and os.path.exists(one)]

    def fill(folder: str) -> None:
        say(f"fetching {', '.join(pinned)} for Python {PYTHON} on {platform}")
        done = subprocess.run(
            [*_installer(platform), "--target", folder, "--", *pinned],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise JobError(f"cannot fetch {', '.join(pinned)}:\n{done.stderr.strip()}")

    return cached("packages-" + fingerprint((sorted(pinned), versions, PYTHON, platform)), fill)


def _installer(platform: str) -> list[str]:
    machine, is_musl = platform.partition("-")[0], platform.endswith("musl")
    if importlib.util.find_spec("pip"):
        tags = (
            ["musllinux_1_2", "musllinux_1_1"]
            if is_musl
            else [*(f"manylinux_2_{minor}" for minor in _GLIBC_VERSIONS), "manylinux2014"]
        )
        foreign = ["--only-binary=:all:", *(f"--platform={tag}_{machine}" for tag in tags)]
        return [
            sys.executable,
            "-m",
            "pip",
            "install",
            "--quiet",
            "--disable-pip-version-check",
            *foreign * (platform != PLATFORM),
        ]
    if uv := shutil.which("uv"):
        foreign = [f"--python-platform={machine}-unknown-linux-{'musl' if is_musl else 'gnu'}"]
        return [
            uv,
            "pip",
            "install",
            "--quiet",
            "--compile-bytecode",
            "--python",
            sys.executable,
            *foreign * (platform != PLATFORM),
        ]
    raise JobError(f"there is no pip to fetch the job's packages\nhint: run {sys.executable} -m ensurepip")


def files_in(folder: str) -> list[tuple[str, str]]:
    paths = sorted(os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return [(path, os.path.relpath(path, folder)) for path in paths]


def files_with_bytecode(module: str) -> list[tuple[str, str]]:
    """Otherwise every worker would compile it again."""
    files = list(files_of(module))
    compiled = [
        [importlib.util.cache_from_source(name) for name in pair] for pair in files if pair[0].endswith(".py")
    ]
    return files + [
        (path, below) for path, below in compiled if os.path.exists(path) and not os.path.isabs(below)
    ]


def archive(files: Sequence[tuple[str, str]]) -> str:
    """Each file has its path here, and its path in the archive. The same files give the same archive, which
    nodes keep unpacked."""
    versions = [(path, below, (found := os.stat(path)).st_mtime_ns, found.st_size) for path, below in files]
    return os.path.join(
        cached(
            "archive-" + fingerprint(repr(versions)),
            lambda folder: pack(files, os.path.join(folder, "all.tgz")),
        ),
        "all.tgz",
    )


def pack(files: Sequence[tuple[str, str]], target: str) -> None:
    import tarfile

    with tarfile.open(target, "w:gz", compresslevel=1, dereference=True) as packed:
        for path, below in files:
            packed.add(path, below, recursive=False)
