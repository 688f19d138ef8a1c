import json
import multiprocessing
import os
import subprocess
import sys
import uuid

import pytest

import ftrain
from ftrain import FtrainError
from ftrain.backends.emu import probe, programs, runtime, threads


def test_doctor_names_the_device_that_training_takes():
    command = [sys.executable, "-m", "ftrain", "doctor", "--json"]
    checks = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["checks"]
    (emu,) = (check for check in checks if check["name"] == "emu")
    assert (emu["works"], emu["detail"]) == (True, str(runtime.choose()))


def test_a_device_is_chosen_by_number_or_name():
    chosen = runtime.choose()
    assert runtime.choose(str(runtime.devices().index(chosen))) == chosen
    assert runtime.choose(chosen.name.upper()) == chosen
    with pytest.raises(FtrainError, match="no OpenCL device matches 'abacus'"):
        runtime.choose("abacus")


@pytest.mark.parametrize("fault", ["import os; os.abort()", "pass"])
def test_a_runtime_that_aborts_or_is_missing_gets_a_remedy(tmp_path, monkeypatch, fault):
    listed = [] if fault == "pass" else [{"name": "old CPU", "runtime": "PoCL", "gpu": False}]
    script = f"import sys\nif sys.argv[1:]: {fault}\nprint({json.dumps(listed)!r})"
    (tmp_path / "probe.py").write_text(script)
    monkeypatch.setattr(probe, "__file__", str(tmp_path / "probe.py"))
    monkeypatch.setenv("FTRAIN_CACHE", str(tmp_path))
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    with pytest.raises(FtrainError, match=r"doctor --install opencl.*backend='ref'.*same bits"):
        runtime.choose()


def test_an_unwritable_home_hides_no_device(tmp_path):
    (tmp_path / "file").touch()
    environment = {
        k: v for k, v in os.environ.items() if k not in ("POCL_CACHE_DIR", "FTRAIN_CACHE")
    }
    environment.update(HOME=str(tmp_path / "file"), XDG_CACHE_HOME=str(tmp_path / "file"))
    if vendors := runtime.choose().vendors:  # it lies in the cache, which this hides
        environment["OCL_ICD_VENDORS"] = vendors
    code = "from ftrain.backends.emu import runtime; print(runtime.open_device()[0].name)"
    done = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )
    assert done.stdout.strip() == runtime.choose().name, done.stderr


def test_threads_get_cores_of_their_own_within_the_processs(monkeypatch):
    given = {}
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {2, 3, 6, 7})
    monkeypatch.setattr(os, "sched_setaffinity", given.__setitem__)
    threads.spread({11, 12}, workers=2)
    threads.spread({13}, workers=1)
    assert given == {11: [2, 6], 12: [3, 7], 13: [2, 3, 6, 7]}


def test_a_forked_worker_is_told_what_to_do():
    runtime.open_device()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        work = pool.apply_async(ftrain.train, ("mlp",), {"steps": 1})
        with pytest.raises(FtrainError, match=r"spawn.*backend='ref'"):
            work.get(60)


def test_a_build_prints_nothing_and_raises_its_errors(capfd):
    context = programs.context_of(runtime.open_device()[0])
    wide = "kernel void k(global long16 *a, global int16 *b) { *a = convert_long16(*b); }"
    programs.build(context, f"{wide} // {uuid.uuid4()}, so that no cache has it")
    os.write(2, b"afterwards")
    assert capfd.readouterr().err == "afterwards"
    with pytest.raises(Exception, match="undeclared identifier 'lost'"):
        programs.build(context, "kernel void k() { lost; }")
