import os
import stat

import pytest

import ftrain
from ftrain import FtrainError
from ftrain.utilities import files, generated


def train(*arguments, **options):
    return ftrain.train(*arguments, backend="ref", progress=False, **options)


@pytest.mark.parametrize("link", [None, os.link, os.symlink])
def test_force_never_replaces_the_data(digits_file, link):
    out, before = (
        digits_file.with_name("other.h5") if link else digits_file,
        digits_file.read_bytes(),
    )
    if link:
        link(digits_file, out)
    for data in (digits_file, str(digits_file.parent), ftrain.datasets.load(digits_file)):
        with pytest.raises(FtrainError, match="never overwritten"):
            train("mlp", data, out=out, force=True, steps=1)
    assert out.read_bytes() == before


def test_force_never_replaces_the_model(digits, tmp_path):
    script = tmp_path / "net.py"
    script.write_text("kept")
    with pytest.raises(FtrainError, match="never overwritten"):
        train(f"{script}:Net", digits, out=script, force=True)
    with pytest.raises(FtrainError, match="never overwritten"):
        generated.claim(tmp_path, ["net.py"], True, [script])
    assert script.read_text() == "kept"


def test_force_replaces_a_run_with_its_own_continuation(digits, tmp_path):
    out = tmp_path / "run.h5"
    train("mlp", digits, out=out, steps=1)
    train(out, digits, out=out, steps=2, force=True)
    assert ftrain.Run.load(out).steps == 2


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_resuming_keeps_the_mode(digits_file, tmp_path, mode):
    out = tmp_path / "run.h5"
    train("mlp", digits_file, out=out, steps=1)
    out.chmod(mode)
    assert train(resume=out, steps=2).steps == 2
    assert stat.S_IMODE(out.stat().st_mode) == mode


def test_a_new_file_has_the_usual_mode(tmp_path):
    files.write_atomically(tmp_path / "new", b"")
    (tmp_path / "usual").touch()
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "usual").stat().st_mode
