import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import spark_rec

CALLER = """
from spark_rec.kernels.compile import kernel
from spark_rec.kernels.callee import number

@kernel
def answer():
    return number()
"""
CALLEE = "from spark_rec.kernels.compile import inlined\n\n@inlined\ndef number():\n    return {}\n"
TYPED = """
from collections import namedtuple
from spark_rec.kernels.compile import kernel

{0} = namedtuple("{0}", "number")
argument = {0}(7)

@kernel
def answer(given):
    return given.number
"""


@pytest.fixture
def kernels(tmp_path):
    """The folder of the kernels in a copy of the package, with nothing cached."""
    ignored = shutil.ignore_patterns("__pycache__")
    return (
        shutil.copytree(Path(spark_rec.__file__).parent, tmp_path / "spark_rec", ignore=ignored) / "kernels"
    )


@pytest.mark.slow
def test_an_upgrade_recompiles_a_kernel_whose_argument_type_was_renamed(kernels, tmp_path):
    program = "from spark_rec.kernels.typed import answer, argument; print(answer(argument))"
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    for name in "Old", "Renamed":
        (kernels / "typed.py").write_text(TYPED.format(name))
        assert int(subprocess.check_output([sys.executable, "-P", "-c", program], env=environment)) == 7


@pytest.mark.slow
def test_an_upgrade_recompiles_the_callers_of_a_changed_kernel(kernels, tmp_path):
    (kernels / "caller.py").write_text(CALLER)
    program = "from spark_rec.kernels.caller import answer; print(answer(), len(answer.stats.cache_hits))"
    environment, printed = os.environ | {"PYTHONPATH": str(tmp_path)}, []
    for number in 1, 1, 20:
        (kernels / "callee.py").write_text(CALLEE.format(number))
        printed += subprocess.check_output([sys.executable, "-P", "-c", program], env=environment).split()
    assert list(map(int, printed)) == [1, 0, 1, 1, 20, 0]
