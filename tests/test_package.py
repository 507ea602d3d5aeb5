import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fastinfer as fi
from fastinfer._kernels import TARGET, TARGETS
from fastinfer.cli import main

PACKAGE = Path(fi.__file__).parent


def python(code, folder=PACKAGE.parent, **environment):
    return subprocess.run(
        [sys.executable, "-c", code],
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )


def test_an_unbuilt_checkout_says_how_to_build(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "fastinfer", ignore=shutil.ignore_patterns("*.so", "*.pyc"))
    # An editable install would lend the copy its compiled modules.
    without_finders = (
        "import sys; sys.meta_path[:] = [f for f in sys.meta_path if 'Editable' not in str(f)]"
    )
    assert "make build" in python(f"{without_finders}; import fastinfer", tmp_path).stderr


def test_every_public_name_loads():
    assert all(getattr(fi, name) is not None for name in fi.__all__)
    assert {"Model", "laplace", "ising", "bayesnet"} <= set(dir(fi))


def test_importing_loads_no_heavy_library():
    heavy = "{'numpy', 'scipy', 'pandas', 'matplotlib', 'PIL'}"
    assert python(f"import sys, fastinfer; print({heavy} & set(sys.modules))").stdout == "set()\n"


def test_an_unknown_target_is_refused():
    assert "this CPU offers baseline" in python("import fastinfer", FASTINFER_TARGET="vax").stderr


@pytest.mark.parametrize("target", [*TARGETS, "reference"])
def test_the_main_job_runs_on_every_target(target, tmp_path):
    code = (
        "import os, sys; from fastinfer.cli import main;"
        f"os.chdir({str(tmp_path)!r}); status = main(['demo']);"
        "print('compiled' if 'fastinfer._kernels.engine' in sys.modules else 'twins');"
        "sys.exit(status)"
    )
    finished = python(code, FASTINFER_TARGET=target)
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.endswith("twins\n" if target == "reference" else "compiled\n")


def test_info_names_the_target(capsys):
    assert main(["info"]) == 0
    assert f"target     {TARGET}" in capsys.readouterr().out
