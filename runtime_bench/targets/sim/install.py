"""The simulator sets itself up in the cache, once, and without root."""

import hashlib
import json
import platform
import shutil
import zipfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout

from edgeproof.runtime_bench.targets.sim.cores import CORES
from edgeproof.runtime_bench.targets.sim.hollow import hollowed
from edgeproof.runtime_bench.targets.sim.packages import Package, Pins
from edgeproof.runtime_bench.targets.sim.toolchain import Toolchain
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.logs import cache_folder
from edgeproof.support.progress import note, step, track

_LAYOUT = 1  # goes up with any change to what the set-up makes of the packages
_INSTALLED_MB = 500
_WORKING_MB = 1500  # with the downloads, and what is unpacked and then removed
_OLDEST_GLIBC = (2, 28)  # for conda-forge's qemu
_WAIT_SECONDS = 1800  # for another set-up
_COUNTER_SOURCE = Path(__file__).with_name("counter.c")
_RUNTIMES = ("ai_edge_litert", "onnxruntime")
_INVENTORY = "inventory.json"

# The runtimes size their tiles by what /sys says. With these, this machine's cores and caches stay out of it:
# there is one core, and an empty file makes a runtime assume what is usual for that core.
_ONE_CORE = {
    **dict.fromkeys(("kernel_max", "online", "possible", "present"), "0\n"),
    **{f"cpu0/cache/index2/{name}": "" for name in ("level", "shared_cpu_list", "size")},
    **{f"cpu0/cpufreq/cpuinfo_{end}_freq": "" for end in ("min", "max")},
    **{f"cpu0/topology/{name}": "0\n" for name in ("cluster_cpus_list", "physical_package_id")},
}
_UNUSED = (
    *("*/info", "*/include", "*/share", "**/*.a", "host/lib/*clang*"),
    *("guest/*/sysroot/usr/[!l]*", "guest/*/sysroot/usr/lib*/locale", "guest/*/sysroot/usr/lib*/gconv"),
    *("guest/**/libonnxruntime.so*", "guest/**/*WebGpu*"),
)


@cache
def toolchain_sha256() -> str:
    recipe = _LAYOUT, Pins.read().packages, _COUNTER_SOURCE.read_text("utf-8")
    return hashlib.sha256(repr(recipe).encode()).hexdigest()


def toolchain_folder() -> Path:
    return cache_folder() / "sim" / f"tools-{toolchain_sha256()[:12]}"


def obstacle() -> str | None:
    """Why this machine cannot simulate, and what to use instead."""
    system, arch = platform.system(), platform.machine()
    if arch.lower() in ("aarch64", "arm64"):
        return "The simulator is for x86-64 Linux. This machine is ARM itself, so use --target cpu."
    if (system, arch) != ("Linux", "x86_64"):
        return (
            f"The simulator is for x86-64 Linux, and this is {system} on {arch}. Run edgeproof in WSL 2 or a "
            "Linux container, or measure a device with --target adb or ssh:HOST."
        )
    library, version = platform.libc_ver()
    if library != "glibc" or tuple(map(int, version.split(".")[:2])) < _OLDEST_GLIBC:
        return "The simulator needs glibc 2.28 or newer. Run edgeproof in a Debian or Ubuntu container."
    return None


def first_use() -> str:
    return f"First use downloads {Pins.read().megabytes} MB, and keeps {_INSTALLED_MB} MB in the cache."


def installed() -> Toolchain:
    """Sets it up if need be. Its folder appears only once it is whole."""
    if reason := obstacle():
        raise EdgeproofError(reason)
    folder = toolchain_folder()
    try:
        if not folder.exists():
            folder.parent.mkdir(exist_ok=True)
            _install_alone(folder)
    except OSError as error:
        raise EdgeproofError(
            f"Cannot set up the simulator in {folder.parent}: {error.strerror or error}. "
            f"It needs {_WORKING_MB} MB there. Free some space, or point XDG_CACHE_HOME elsewhere."
        ) from None
    _check_inventory(folder)
    return Toolchain(folder)


def _install_alone(folder: Path) -> None:
    lock = FileLock(folder.with_name("setup.lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        try:
            with step("Waiting for another edgeproof, which is setting up the simulator"):
                lock.acquire(_WAIT_SECONDS)
        except Timeout:
            raise EdgeproofError(
                "Another edgeproof is still setting up the simulator. Let it finish, or stop it."
            ) from None
    try:
        if not folder.exists():
            _install(folder)
    finally:
        lock.release()


def _install(folder: Path) -> None:
    note(f"Setting up the simulator in {folder.parent}. {first_use()} After that it works offline.")
    downloads, draft = folder.with_name("downloads"), folder.with_name("draft")
    downloads.mkdir(exist_ok=True)
    pins = Pins.read()
    files = {package: package.fetch(downloads) for package in track(pins.packages, "Downloading")}
    shutil.rmtree(draft, ignore_errors=True)  # of a set-up that was interrupted
    with step("Unpacking and compiling"):
        _assemble(Toolchain(draft), pins, files)
    sizes = {
        str(path.relative_to(draft)): path.stat().st_size
        for path in draft.rglob("*")
        if path.is_file() and path.suffix != ".pyc"
    }
    (draft / _INVENTORY).write_text(json.dumps(sizes), encoding="utf-8")
    draft.rename(folder)
    shutil.rmtree(downloads)


def _assemble(tools: Toolchain, pins: Pins, files: Mapping[Package, Path]) -> None:
    for packages, destination in ((pins.host, tools.host), (pins.guest, tools.guest)):
        for package in packages:
            unpack_conda(files[package], destination)
    for package in pins.wheels:
        with zipfile.ZipFile(files[package]) as wheel:
            wheel.extractall(tools.runtimes)
    _compile_counter(tools)
    _remove_unused(tools)
    for name, text in _ONE_CORE.items():
        path = tools.sysroot / "sys/devices/system/cpu" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    # This shows that all of it runs here, and leaves the bytecode, which is slow to compile under qemu.
    imports = "import ai_edge_litert.interpreter, onnxruntime"
    tools.run([*tools.python(CORES["cortex-a76"], counting=True), "-c", imports])
    for runtime in _RUNTIMES:
        shutil.copytree(tools.runtimes / runtime, tools.hollow_runtimes / runtime)
    for library in tools.hollow_runtimes.rglob("*.so"):
        library.write_bytes(hollowed(library.read_bytes()))


def unpack_conda(file: Path, destination: Path) -> None:
    from rattler.package_streaming import extract

    try:
        extract(file, destination)
    except Exception as error:  # the package is whole, so it is the disk
        raise OSError(str(error)) from None


def _compile_counter(tools: Toolchain) -> None:
    linker = tools.host / "bin/x86_64-conda-linux-gnu-ld"
    flags = ("--no-default-config", "-std=c23", "-O2", "-ffreestanding", "-nostdlib", "-fPIC", "-shared")
    tools.run([tools.llvm("clang"), *flags, f"--ld-path={linker}", "-o", tools.counter, _COUNTER_SOURCE])


def _remove_unused(tools: Toolchain) -> None:
    programs = set((tools.host / "bin").iterdir()) - {tools.qemu, *map(tools.llvm, ("llvm-mc", "llvm-mca"))}
    for path in [*programs, *(path for pattern in _UNUSED for path in tools.root.glob(pattern))]:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def _check_inventory(folder: Path) -> None:
    """Cache cleaners and full disks leave files missing or short."""
    name = _INVENTORY
    try:
        for name, size in json.loads((folder / _INVENTORY).read_bytes()).items():
            if (folder / name).stat().st_size != size:
                raise ValueError
    except (OSError, ValueError):
        raise EdgeproofError(
            f"The simulator is damaged: {name} is missing or has changed. Delete {folder} to set it up again."
        ) from None
