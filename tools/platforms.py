"""Runs Python with this checkout on another processor, compiler or version of PyTorch.

    python3 tools/platforms.py PLATFORM [what would follow `python`]

Interpreters and packages are fetched once, into ~/.cache/samebits-platforms. The extension is built
in build/, and again whenever its sources change. Standard input, standard output and the exit
status are the script's alone. The host must be x86-64 Linux.
"""

import ast
import contextlib
import dataclasses
import fcntl
import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NoReturn

CHECKOUT = Path(__file__).resolve().parents[1]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "samebits-platforms")
COULD_NOT_PREPARE = 125  # the status that env and timeout give for a failure of their own


@dataclasses.dataclass(frozen=True)
class Platform:
    machine: str = "x86_64"
    emulated_cpu: str = ""
    compiler: str = "g++"
    optimisation: str = "-O3"
    python: str = "3.11"
    torch: str = "2.13.0"
    numpy: tuple[str, ...] = ()
    """NumPy and a SciPy that suits it, in place of the newest."""
    on_torch: tuple[str, ...] = ()
    """Packages that require PyTorch. pip would fetch it again, so it fetches no dependencies."""
    libraries: tuple[str, ...] = ()

    @property
    def is_arm(self) -> bool:
        return self.machine == "aarch64"


# PyTorch 2.9 is a version whose package for Arm needs no CUDA libraries.
_ARM = Platform("aarch64", "neoverse-n1", torch="2.9.1")
PLATFORMS = {
    "arm": _ARM,
    "arm-clang": dataclasses.replace(_ARM, compiler="clang++"),
    "old-x86": Platform(emulated_cpu="Nehalem"),
    "gcc-O0": Platform(optimisation="-O0"),
    "gcc-O3": Platform(),
    "clang-O0": Platform(compiler="clang++", optimisation="-O0"),
    "clang-O3": Platform(compiler="clang++"),
    "torch-2.9": Platform(python="3.10", torch="2.9.1"),
    "torch-2.10": Platform(torch="2.10.0"),
    "torch-2.11": Platform(python="3.12", torch="2.11.0"),
    "torch-2.12": Platform(torch="2.12.1"),
    "torch-2.14": Platform(torch="2.14.1"),
    "torch-2.15": Platform(torch="2.15.0"),
    "torch-2.16": Platform(torch="2.16.0"),
    "numpy-1.24": Platform(numpy=("numpy==1.24.0", "scipy==1.11.4")),
    "numpy-1.26": Platform(numpy=("numpy==1.26.4", "scipy==1.13.1")),
    "numpy-2.0": Platform(numpy=("numpy==2.0.0", "scipy==1.13.1")),
    # torchvision's extension loads only beside the very build of PyTorch that it was made for.
    "libraries": Platform(
        torch="2.14.1",
        on_torch=("torchvision==0.29.1", "timm==1.0.32", "torchsde==0.2.6"),
        libraries=("diffusers==0.43.0", "trampoline", "transformers==5.27.1"),
    ),
}

_FAMILIES = {"g++": "gcc", "clang++": "clang"}
_ARM_TRIPLE = "aarch64-linux-gnu"
_DEBIAN_PACKAGES = {
    "qemu-aarch64": "qemu-user",
    "qemu-x86_64": "qemu-user",
    f"{_ARM_TRIPLE}-g++": f"g++-{_ARM_TRIPLE}",
    "g++": "g++",
    "clang++": "clang",
}
_BUILD_TOOLS = ["cmake", "ninja", "nanobind>=2.9"]
_TEST_LIBRARIES = ["pytest", "hypothesis", "expecttest", "scipy", "setuptools"]
# pip would choose PyTorch's dependencies for the host, CUDA among them.
_TORCH_NEEDS = ["filelock", "fsspec", "jinja2", "networkx", "sympy", "typing-extensions"]

# The checkout's own modules are used in place. Only the extension comes from elsewhere.
_FINDER = """\
import sys
from importlib.machinery import PathFinder


class ThisBuild:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if not name.startswith("samebits.primitives.cpu._"):
            return None
        if spec := PathFinder.find_spec(name, [{build!r}]):
            return spec
        raise ModuleNotFoundError(f"{{name}} is not in this build", name=name)


sys.meta_path.insert(0, ThisBuild)
"""


def fail(message: str) -> NoReturn:
    print(f"platforms: {message}", file=sys.stderr)
    sys.exit(COULD_NOT_PREPARE)


def run(*command: object, **variables: str) -> None:
    """Runs a step of the preparation, whose output is shown only if it fails."""
    words = [str(word) for word in command]
    environment = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYTHONHOME")}
    done = subprocess.run(
        words,
        env=environment | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    if done.returncode:
        fail(f"{shlex.join(words)} failed:\n{done.stdout.decode(errors='replace')}")


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def cached(name: str, recipe: object, make: Callable[[Path], None]) -> Path:
    """The folder that `make` fills, once for each recipe. An interrupted attempt starts again."""
    folder = CACHE / f"{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:8]}"
    with locked(folder):
        if not (folder / ".complete").exists():
            print(f"platforms: preparing {folder}", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            make(folder)
            (folder / ".complete").touch()
    return folder


def write(path: Path, text: str, mode: int = 0o644) -> None:
    """Leaves an equal file alone, and never shows half a file to a run in progress."""
    if not path.exists() or path.read_text() != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f"{path.name}.{os.getpid()}")
        draft.write_text(text)
        draft.chmod(mode)
        draft.replace(path)


def project(key: str) -> str | list[str]:
    """A string or a list from pyproject.toml, which Python 3.10 has no parser for."""
    text = (CHECKOUT / "pyproject.toml").read_text()
    return ast.literal_eval(re.search(rf'^{key} = (".*?"|\[.*?\])$', text, re.M | re.S)[1])


def check_programs(target: Platform) -> None:
    programs = [f"qemu-{target.machine}"] * bool(target.emulated_cpu)
    programs += [f"{_ARM_TRIPLE}-g++" if target.is_arm else "g++"]  # Clang uses its libraries
    programs += ["clang++"] * (target.compiler == "clang++")
    if missing := [program for program in programs if not shutil.which(program)]:
        packages = " ".join(_DEBIAN_PACKAGES[program] for program in missing)
        fail(f"cannot find {', '.join(missing)}. On Debian: apt-get install {packages}")


def is_host_version(target: Platform) -> bool:
    return target.python == "{}.{}".format(*sys.version_info)


def interpreter(target: Platform) -> Path:
    if is_host_version(target) and not target.is_arm:
        return Path(sys.executable).resolve()

    def make(folder: Path) -> None:
        if not shutil.which("micromamba"):
            fail(f"cannot find micromamba, which fetches Python {target.python}. Put it on PATH.")
        subdir = "linux-aarch64" if target.is_arm else "linux-64"
        options = ["--yes", "--no-pyc", "--override-channels", "--channel=conda-forge"]
        options += [f"--platform={subdir}", f"--prefix={folder}"]
        run("micromamba", "create", *options, f"python={target.python}")

    return cached(f"python-{target.python}-{target.machine}", (), make) / "bin" / "python"


def build_tools() -> Path:
    def make(folder: Path) -> None:
        run(sys.executable, "-m", "venv", folder)
        run(folder / "bin" / "pip", "install", "pip>=22.3", *_BUILD_TOOLS)

    return cached("build-tools", (_BUILD_TOOLS, str(Path(sys.executable).resolve())), make)


def packages(target: Platform, name: str, requirements: list[str]) -> Path:
    def make(folder: Path) -> None:
        pip = [build_tools() / "bin" / "pip"]
        if target.is_arm:
            tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, 29))]
            pip += ["install", *(f"--platform={tag}_aarch64" for tag in tags)]
            pip += [f"--python-version={target.python}"]
        else:
            pip += ["--python", interpreter(target), "install"]
        # Compiling every module here costs less than compiling the needed ones on the emulator.
        pip += [] if target.is_arm and is_host_version(target) else ["--no-compile"]
        run(*pip, "--only-binary=:all:", "--target", folder, *requirements)

    return cached(f"{name}-py{target.python}-{target.machine}", requirements, make)


def environment(name: str, target: Platform, build: Path) -> Path:
    """Makes a virtual environment by hand, and returns its interpreter.

    That is a shell script which Python takes for its own executable, so that the processes that a
    script starts are emulated too.
    """
    folder, python = CHECKOUT / "build" / "platforms" / name, interpreter(target)
    launcher = folder / "bin" / "python"
    site = folder / "lib" / f"python{target.python}" / "site-packages"

    libraries = [r for r in project("dependencies") if not re.match(r"torch\b", r)]
    libraries += _TEST_LIBRARIES + _TORCH_NEEDS * target.is_arm
    torch = [f"torch=={target.torch}", *["--no-deps"] * target.is_arm]
    path = [CHECKOUT / "src", packages(target, f"torch-{target.torch}", torch)]
    if target.numpy:
        path += [packages(target, "numpy", list(target.numpy))]
    path += [packages(target, "libraries", libraries)]
    if target.on_torch:
        path += [packages(target, "on-torch", [*target.on_torch, "--no-deps"])]
    if target.libraries:
        path += [packages(target, "model-libraries", list(target.libraries))]
    write(site / "samebits.pth", "".join(f"{entry}\n" for entry in path) + "import this_build\n")
    write(site / "this_build.py", _FINDER.format(build=str(build)))
    metadata = f"Metadata-Version: 2.1\nName: samebits\nVersion: {project('version')}\n"
    write(site / "samebits.dist-info" / "METADATA", metadata)
    write(folder / "pyvenv.cfg", f"home = {python.parent}\ninclude-system-site-packages = false\n")

    start = ["-a"]
    if target.emulated_cpu:
        start = [shutil.which(f"qemu-{target.machine}"), "-cpu", target.emulated_cpu]
        start += [*["-L", f"/usr/{_ARM_TRIPLE}"] * target.is_arm, "-0"]
    command = shlex.join([*start, str(launcher), str(python)])
    write(launcher, f'#!/bin/bash\nexec {command} "$@"\n', 0o755)
    return launcher


def instruction_sets(target: Platform) -> list[str]:
    if target.emulated_cpu:
        return ["baseline", *["neon"] * target.is_arm]
    features = Path("/proc/cpuinfo").read_text().split()
    optional = {"avx2": "avx2", "avx512": "avx512f"}
    return ["baseline", *(name for name, feature in optional.items() if feature in features)]


def compile_extension(target: Platform, python: Path, build: Path) -> None:
    tools = build_tools()
    compiler = f"{_ARM_TRIPLE}-g++" if target.is_arm and target.compiler == "g++" else None
    settings = {
        "CMAKE_BUILD_TYPE": "Release",
        "CMAKE_CXX_COMPILER": compiler or target.compiler,
        "CMAKE_CXX_COMPILER_LAUNCHER": shutil.which("ccache") or "",
        "CMAKE_CXX_FLAGS_RELEASE": f"{target.optimisation} -DNDEBUG",
        "CMAKE_MAKE_PROGRAM": tools / "bin" / "ninja",
        "Python_EXECUTABLE": python,
        "nanobind_DIR": next(tools.glob("lib/*/site-packages/nanobind/cmake")),
    }
    if target.is_arm:
        settings["CMAKE_SYSTEM_NAME"], settings["CMAKE_SYSTEM_PROCESSOR"] = "Linux", "aarch64"
        settings["CMAKE_CXX_COMPILER_TARGET"] = _ARM_TRIPLE
        prefix = interpreter(target).parents[1]
        settings["Python_INCLUDE_DIR"] = prefix / "include" / f"python{target.python}"
    cmake, configured = tools / "bin" / "cmake", build / "configured"
    recipe = f"{CHECKOUT}\n{tools}\n{interpreter(target)}\n"
    with locked(build):
        if not configured.exists() or configured.read_text() != recipe:
            print(f"platforms: building in {build}", file=sys.stderr)
            shutil.rmtree(build, ignore_errors=True)
            definitions = [f"-D{key}={value}" for key, value in settings.items()]
            definitions += shlex.split(os.environ.get("CMAKE_ARGS", ""))
            run(cmake, "-S", CHECKOUT, "-B", build, "-G", "Ninja", *definitions)
            write(configured, recipe)
        modules = (f"_{name}" for name in instruction_sets(target))
        run(cmake, "--build", build, "--target", *modules, CCACHE_BASEDIR=str(CHECKOUT))


def main(arguments: list[str]) -> NoReturn:
    if not arguments or arguments[0] not in PLATFORMS:
        fail(f"name a platform, then a script. The platforms are {', '.join(PLATFORMS)}.")
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        fail(
            "the host must be x86-64 Linux. Elsewhere, install samebits and run `samebits verify`."
        )
    name, target = arguments[0], PLATFORMS[arguments[0]]
    check_programs(target)
    flavour = f"{target.machine}-{_FAMILIES[target.compiler]}{target.optimisation}"
    build = CHECKOUT / "build" / f"{flavour}-py{target.python}"
    python = environment(name, target, build)
    compile_extension(target, python, build)
    os.execv(python, [str(python), *arguments[1:]])


if __name__ == "__main__":
    main(sys.argv[1:])
