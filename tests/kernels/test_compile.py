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


@pytest.mark.slow
def test_an_upgrade_recompiles_the_callers_of_a_changed_kernel(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    kernels = (
        shutil.copytree(Path(spark_rec.__file__).parent, tmp_path / "spark_rec", ignore=ignored) / "kernels"
    )
    (kernels / "caller.py").write_text(CALLER)
    program = "from spark_rec.kernels.caller import answer; print(answer(), len(answer.stats.cache_hits))"
    environment, printed = os.environ | {"PYTHONPATH": str(tmp_path)}, []
    for number in 1, 1, 20:
        (kernels / "callee.py").write_text(CALLEE.format(number))
        printed += subprocess.check_output([sys.executable, "-P", "-c", program], env=environment).split()
    assert list(map(int, printed)) == [1, 0, 1, 1, 20, 0]
