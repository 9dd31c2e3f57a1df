"""`make`, an offline build, Windows and macOS, with stand-ins for what this machine is not."""

import ctypes
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from rnnlab import backend
from rnnlab.system import toolchain

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the stand-ins are shell scripts")


def script(path, text):
    (path := Path(path)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path.resolve()


# make


def python_of(minor, path):
    """It gives that version, and its `venv` makes a copy of it with a pip that does nothing."""
    text = f"""
    [ "$1" = -c ] && exec "{sys.executable}" -c "import sys; sys.version_info = 3, {minor}; $2"
    [ "$3" = --clear ] && rm -r .venv
    mkdir -p .venv/bin && cp "$0" .venv/bin/python && ln -s "{shutil.which("true")}" .venv/bin/pip
    """
    return script(path, text)


@pytest.fixture
def make():
    if not shutil.which("make"):
        pytest.skip("needs make")
    Path("pyproject.toml").touch()
    python_of(9, "bin/python3")
    for tool in ("make", "rm", "mkdir", "cp", "ln", "touch"):
        Path("bin", tool).symlink_to(shutil.which(tool))

    def run(*arguments):
        command = ["make", "-f", ROOT / "Makefile", "install", *arguments]
        env = {"PATH": str(Path("bin").resolve())}
        return subprocess.run(command, env=env, capture_output=True, text=True)

    return run


def test_make_asks_for_a_newer_python_and_then_finds_it(make):
    assert "needs Python 3.10 or later" in make().stderr and not Path(".venv").exists()
    python_of(12, "bin/python3.12")
    assert not make().returncode and "3, 12" in Path(".venv/bin/python").read_text()


def test_make_replaces_an_environment_that_is_too_old(make):
    subprocess.run(["bin/python3", "-m", "venv", ".venv"], check=True)
    Path(".venv/.installed").touch()
    assert "pip install" in make(f"PYTHON={python_of(13, 'other')}").stdout
    assert "3, 13" in Path(".venv/bin/python").read_text()


def test_make_keeps_a_good_environment_and_does_not_pass_it_off_as_another(make):
    same, other = python_of(11, "same"), python_of(13, "other")
    make(f"PYTHON={same}")
    Path(".venv/mine").touch()
    for run in (make(), make(f"PYTHON={same}")):
        assert not run.returncode and "pip install" not in run.stdout
    assert ".venv has Python 3.11" in make(f"PYTHON={other}").stderr
    assert Path(".venv/mine").exists()


# The build


def test_the_build_looks_where_the_pip_above_it_was_told_to():
    hook = f"""if True:
        import sys, unittest.mock
        sys.modules["hatchling.builders.hooks.plugin.interface"] = unittest.mock.Mock(
            BuildHookInterface=object
        )
        sys.path.insert(0, {str(ROOT)!r})
        import hatch_build
        print(hatch_build.parent_pip_options())
    """
    Path("pip").write_text(
        f"import subprocess, sys; subprocess.run([sys.executable, '-c', {hook!r}], cwd='..')"
    )
    flags = "install", "--no-index", "-f", "my wheels", "--find-links=b", "-e", "."
    said = subprocess.check_output([sys.executable, "pip", *flags], text=True)
    expected = ["--no-index", "--find-links=my wheels", "--find-links=b"], str(Path.cwd())
    assert said.strip() == str(expected)


# Windows


@pytest.fixture
def windows(monkeypatch):
    """Its loader needs a folder that holds libstdc++-6.dll. This gives the folders added."""
    added = []

    def add(folder):
        added.append(Path(folder))
        return SimpleNamespace(close=added.pop)

    def load(library):
        if not any((folder / "libstdc++-6.dll").exists() for folder in added):
            raise FileNotFoundError(library)
        return SimpleNamespace(_handle=0)

    script("shims/g++", f"echo {Path.cwd()}/mingw/lib/gcc/x86_64-w64-mingw32/14/libgcc.a")
    monkeypatch.setenv("PATH", os.pathsep.join(map(os.path.abspath, ["shims", "elsewhere"])))
    monkeypatch.setattr(toolchain, "sys", SimpleNamespace(platform="win32", base_prefix="C:"))
    monkeypatch.setattr(toolchain, "_ctypes", SimpleNamespace(FreeLibrary=lambda handle: None))
    monkeypatch.setattr(os, "add_dll_directory", add, raising=False)
    monkeypatch.setattr(ctypes, "CDLL", load)
    return added


@pytest.mark.parametrize("folder", ["shims", "mingw/bin", "elsewhere"])
def test_the_compilers_dlls_are_found(windows, folder):
    dll = script(f"{folder}/libstdc++-6.dll", "")
    assert toolchain.find_compiler(flags := {"device": "cpu"})
    assert windows == [dll.parent] and "-w" in flags["gcc.cxxflags"].split()


def test_dlls_that_are_nowhere_are_named(windows, caplog):
    assert not toolchain.find_compiler({"device": "cpu"})
    assert "libstdc++-6.dll, are not on the PATH" in caplog.text and not windows


def test_a_compiler_may_speak_in_any_code_page():
    theano = backend.theano
    cxx = script("g++", r"printf 'C:/Users/Ren\351e/mod.cpp: warning' >&2")
    with theano.change_flags(cxx=str(cxx)):
        compiler = theano.gof.cmodule.GCC_compiler
        assert compiler.compile_str("m", "", location=".", py_module=False) is None


@pytest.mark.parametrize(("system", "floatX"), [("win32", "float64"), ("linux", "float16")])
def test_windows_reads_theanorc_txt_too(monkeypatch, system, floatX):
    Path(".theanorc").write_text("[global]\nfloatX = float16\n")
    Path(".theanorc.txt").write_text("[global]\nfloatX = float64\n")
    monkeypatch.setenv("HOME", str(Path.cwd()))
    monkeypatch.delenv("THEANORC", raising=False)
    monkeypatch.delenv("THEANO_FLAGS", raising=False)
    monkeypatch.setattr(backend, "sys", SimpleNamespace(platform=system))
    assert backend.user_theano_flags() == {"floatX": floatX}


# macOS


def test_on_a_mac_one_row_times_a_vector_does_not_abort(spawn):
    Path("mac.py").write_text(f"""if True:
        import sys, types
        sys.path.insert(0, {str(ROOT)!r})
        from rnnlab.system import toolchain
        toolchain.sys = mac = types.SimpleNamespace(platform="darwin")
        from rnnlab.backend import T, theano
        T.blas_headers.sys, T.blas_headers.detect_macos_sdot_bug.tested = mac, False
        A, x = T.matrix(), T.vector()
        print(theano.function([A, x], T.dot(A, x))([[1, 2, 3]], [4, 5, 6]))
    """)
    out, err = spawn(Path("mac.py").resolve(), compiled=True).communicate()
    # Another test may be compiling, and then Theano says that it is waiting for the lock.
    assert out == "[32.]\n" and all("compilelock" in line for line in err.splitlines())
