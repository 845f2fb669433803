import os
import subprocess
import sys

import numba
import numpy as np
import pytest

import alphainvest as ai
from alphainvest.rules import compiling
from alphainvest.rules.compiling import compile_lazily
from tests.simulated import CONTEXT, simulated

OUTER = """
from alphainvest.rules.compiling import compile_lazily
from inner import number

@compile_lazily
def outer():
    return number()

print(outer())
"""
INNER = "from alphainvest.rules.compiling import step\n@step\ndef number():\n    return {}\n"


def python(folder, *arguments):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")}
    command = [sys.executable, "-B", *arguments]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True).strip()


def test_editing_a_step_in_another_file_recompiles(tmp_path):
    (tmp_path / "outer.py").write_text(OUTER)
    for number in ("1", "2"):
        (tmp_path / "inner.py").write_text(INNER.format(number))
        assert python(tmp_path, "outer.py") == number
    assert len(list(tmp_path.rglob("*.nbc"))) == 2


def test_code_compiles_where_no_cache_can_be_written(monkeypatch):
    def njit(*function, cache=False, **options):
        if cache:
            raise RuntimeError("cannot cache function: no locator available")
        return real(*function, **options)

    real = numba.njit
    monkeypatch.setattr(numba, "njit", njit)
    assert compile_lazily(lambda numbers: numbers[1])(np.arange(3.0)) == 1


def test_small_work_compiles_nothing_and_a_rule_only_its_family(tmp_path):
    script = (
        "import pathlib, sys, alphainvest.rules as rules\n"
        "count = lambda: len(list(pathlib.Path().rglob('*.nbc')))\n"
        "[rules.describe(name) for name in rules.names()]\n"
        "print(count(), [name for name in ('torch', 'pandas') if name in sys.modules])\n"
        "[rules.make_rule(name).levels([0.5]) for name in ('alpha-spending', 'saffron')]\n"
        "print('numba' in sys.modules)\n"
        "[rules.make_rule(name).levels([0.5] * 3000) for name in ('alpha-spending', 'fallback')]\n"
        "print(count())"
    )
    assert python(tmp_path, "-c", script).splitlines() == ["0 []", "False", "1"]


def every_version():
    for name in ai.rules.names():
        kind = ai.rules.rule_class(name)
        if kind.final and not kind.example:
            yield from ((name, version) for version in kind.versions())


@pytest.mark.parametrize(("name", "version"), list(every_version()))
def test_python_and_compiled_code_give_the_same_bits(name, version, monkeypatch):
    rule = ai.rules.make_rule(name, version)
    learns = name in ("contextual", "cautious", "cwlord")
    frame = simulated(60 if learns else 400, seed=len(name))
    frame.loc[::50, "p_value"] = [0, 1] * (len(frame[::50]) // 2)
    tables = [frame]
    if not rule.refuses:
        start = np.arange(len(frame)) // 3
        tables.append(frame.assign(group=start, started_at=start, finished_at=start + start % 9))

    def decided(limit):
        monkeypatch.setattr(compiling, "INTERPRETED_WORK", limit)
        replays = [ai.replay(each, name, context=CONTEXT, version=version) for each in tables]
        return [each[["level", "wealth"]].to_numpy().tobytes() for each in replays]

    assert decided(np.inf) == decided(0)


def test_a_command_that_decides_one_test_loads_no_heavy_library(tmp_path):
    with ai.open_stream("s", tmp_path / "alphainvest.db") as stream:
        stream.test_many(simulated(40), CONTEXT)
    script = (
        "import sys; from alphainvest.cli.app import app\n"
        "for call in ('test s a 0.1 -c team=cart', 'start s b', 'finish s b 0.2', 'status s'):\n"
        "    app(call.split(), standalone_mode=False)\n"
        "heavy = ('numba', 'pandas', 'torch', 'scipy.special', 'alembic')\n"
        "heavy += ('sqlalchemy.dialects.postgresql', 'pydantic')\n"
        "print([name for name in heavy if name in sys.modules])"
    )
    assert python(tmp_path, "-c", script).splitlines()[-1] == "[]"
