import inspect
import pickle

import pytest

import ftrain
from ftrain.cli import main
from ftrain.errors import DivergedError, FtrainError
from ftrain.options import FIELDS, flag


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("lower --batch-size.", "lower batch_size=."),
        ("use --loss squared, or --bits 16", "use loss='squared', or bits=16"),
        (
            "--freeze 'a*' is wrong (see --weight-decay-on)",
            "freeze='a*' is wrong (see weight_decay_on=)",
        ),
        ("overwrite it with --force", "overwrite it with force=True"),
        ("the model's --lr 1e-05 isn't low", "the model's lr=1e-05 isn't low"),
    ],
)
def test_python_reads_keywords(written, read):
    assert str(FtrainError(written)) == read


@pytest.mark.parametrize(
    "message",
    [
        "--data.csv is no file, nor is a--lr, runs/--seed or --force/x",
        "no column '--label' or \"my --label\"",
        "`ftrain convert MODEL --bits 8` makes one",
        "nextpnr failed:\n  unknown option --seed",
    ],
)
def test_names_and_commands_are_kept(message):
    assert str(FtrainError(message)) == message


def test_every_option_has_a_keyword():
    for name, field in FIELDS.items():
        assert str(FtrainError(flag(name))).startswith(f"{name}=")
        for choice in field.metadata.get("choices", ()):
            assert str(FtrainError(f"{flag(name)} {choice}")) == f"{name}={choice!r}"


def test_the_command_line_reads_flags(capsys):
    assert main(["train", "mlp", "--batch-size", "0"]) == 2
    assert "--batch-size must be" in capsys.readouterr().err
    with pytest.raises(FtrainError, match="batch_size= must be"):
        ftrain.train("mlp", batch_size=0)


def test_an_error_passes_between_processes():
    error = DivergedError("the loss reached inf")
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


def test_help_lists_every_option():
    assert FIELDS.keys() <= inspect.signature(ftrain.train).parameters.keys()
    assert "batch_size: samples in a minibatch (default: 64)" in ftrain.train.__doc__
    assert "--" not in ftrain.train.__doc__
