"""What a worker needs besides its job: a Python, this package, the user's modules and their packages."""

import os
import re
import shlex
import sys
from dataclasses import dataclass, field

from mr import _packages as packages
from mr._modules import files_of, is_own, places_of, with_all_imports
from mr._outcomes import JobError
from mr._packages import PLATFORM, PYTHON
from mr._settings import Settings
from mr._worker import PARCEL

_MAX_OWN_BYTES = 1 << 30

# A node needs only a Python of our minor version. Status 127 tells its slot that no retry can help.
_FIND_PYTHON = """\
others=
ask='import sys; print("%d.%d" % sys.version_info[:2], sys.executable)'
for name in python{version} python3 python; do
  found=$("$name" -S -E -c "$ask" 2>/dev/null </dev/null) || continue
  [ "${{found%% *}}" = {version} ] && exec "${{found#* }}" .mr/start.py
  others=${{others:-"Python ${{found%% *}}"}}
done
exec >&2
echo "the job needs Python {version}, as its client has, and this node has ${{others:-no Python}} on its PATH"
echo "hint: run your script with the nodes' version, or install python{version} on every node;" \\
  "with Compose, run MR_PYTHON={version} docker compose up --build"
exit 127
"""
_START_ON_NODE = """\
import importlib.machinery, os, sys
platform = importlib.machinery.EXTENSION_SUFFIXES[0].removesuffix(".so").split("-", 2)[-1]
if platform != {platform!r}:
    print("the job's packages are for {platform}, and this node is", platform, file=sys.stderr)
    sys.exit(126)
sys.path[:1] = map(os.path.abspath, {folders!r})
from mr._worker import main
main({parcel!r})
"""
_START_HERE = """\
import os, sys
sys.path[:] = {folders!r}
from mr._worker import main
parcel = os.path.abspath({parcel!r})
os.chdir({folder!r})
main(parcel)
"""
_OTHER_PLATFORM = re.compile(r"^the job's packages are for \S+, and this node is (\S+)$", re.M)

# That of the nodes, as far as this process knows. Only Linux runs them.
_node_platform = (
    PLATFORM if "linux" in PLATFORM else os.uname().machine.replace("arm64", "aarch64") + "-linux-gnu"
)


def learn_platform(worker_said: str) -> bool:
    """Tells whether a worker could not start because the nodes are of another platform than was thought."""
    global _node_platform
    found = _OTHER_PLATFORM.search(worker_said)
    if found:
        _node_platform = found[1]
    return bool(found)


@dataclass
class Shipment:
    command: list[str]
    # Those of `submit` that ship the files.
    flags: list[str] = field(default_factory=list)
    # Each of the user's modules that is shipped, and its folder here.
    homes: dict[str, str] = field(default_factory=dict)

    def add_script(self, folder: str, name: str, text: str) -> None:
        with open(os.path.join(folder, name), "w") as file:
            file.write(text)
        self.flags.append(f"--file={file.name}#.mr/{name}")


def requirements_of(settings: Settings) -> list[str]:
    return packages.without_ours(packages.of_script() if settings.pip is None else settings.pip)


def for_this_machine(folder: str, settings: Settings) -> Shipment:
    """The workers see what the script sees, in its folder."""
    shipment, wanted = Shipment([sys.executable, ".mr/start.py"]), requirements_of(settings)
    fetched = [] if all(map(packages.installed_version, wanted)) else [packages.fetch(wanted, PLATFORM)]
    here = [os.path.abspath(path) for path in sys.path if isinstance(path, str)]
    start = _START_HERE.format(folders=[*fetched, *here], folder=os.getcwd(), parcel=PARCEL)
    shipment.add_script(folder, "start.py", start)
    return shipment


def for_nodes(folder: str, settings: Settings, modules: set[str]) -> Shipment:
    """`modules` are those that the job's code refers to."""
    shipment, wanted = Shipment(["sh", ".mr/start.sh"]), requirements_of(settings)
    loaded = {name for name in list(sys.modules) if "." not in name and is_own(name)}
    modules = with_all_imports(modules)
    compiled = ["msgspec", *({"pyarrow"} & modules)]
    own = sorted(filter(is_own, modules | loaded))
    archives = {
        "runtime": packages.archive(
            [file for name in ("mr", "cloudpickle") for file in packages.files_with_bytecode(name)]
        )
    }
    if own:
        archives = {"own": _pack_own(folder, own)} | archives
        shipment.homes = {name: os.path.dirname(places_of(name)[0]) for name in own}
    if wanted:
        archives["pip"] = packages.archive(packages.files_in(packages.fetch(wanted, _node_platform)))
    for name in compiled:
        files = (
            packages.files_with_bytecode(name)
            if _node_platform == PLATFORM
            else packages.files_in(packages.fetch([name], _node_platform))
        )
        archives[name] = packages.archive(files)
    shipment.flags += [f"--archive={path}#.mr/{name}" for name, path in archives.items()]
    shipment.flags += [f"--file={os.path.abspath(path)}#{os.path.normpath(path)}" for path in settings.files]
    shipment.add_script(folder, "start.sh", _FIND_PYTHON.format(version=shlex.quote(PYTHON)))
    folders = [f".mr/{name}" for name in archives]
    start = _START_ON_NODE.format(platform=_node_platform, folders=folders, parcel=PARCEL)
    shipment.add_script(folder, "start.py", start)
    return shipment


def _pack_own(folder: str, modules: list[str]) -> str:
    files = [file for name in modules for file in files_of(name)]
    sizes = {path: os.path.getsize(path) for path, _ in files}
    if sum(sizes.values()) > _MAX_OWN_BYTES:
        largest = max(sizes, key=sizes.__getitem__)
        raise JobError(
            f"your modules hold over 1 GiB, of which the largest file is {largest}\n"
            "hint: move data out of their folders"
        )
    packages.pack(files, target := os.path.join(folder, "own.tgz"))
    return target
