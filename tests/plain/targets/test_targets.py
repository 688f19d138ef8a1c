import dataclasses
import json
import re

import pytest

import ftrain
from ftrain.cli import main
from ftrain.errors import FtrainError
from ftrain.targets import list_targets, load_target

BASE = 'based_on = "ecp5-85f"\n'


@pytest.fixture(autouse=True)
def user_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FTRAIN_TARGETS", str(tmp_path / "targets"))
    (tmp_path / "targets").mkdir()
    return tmp_path / "targets"


def test_every_shipped_target_has_a_source_for_each_figure():
    targets = {target.name: target for target in list_targets()}
    assert {"ecp5-25f", "ecp5-85f", "zynq-7020", "kria-k26", "zu9cg", "stratix-v"} <= set(targets)
    for target in targets.values():
        topics = [source.partition(":")[0] for source in target.sources]
        for topic in ("Resources", "Clock", "DRAM", "Link", "Reconfiguration"):
            assert topics.count(topic) == 1, (target.name, topic)
    assert load_target() == load_target("ECP5-85F") == targets["ecp5-85f"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_users_file_changes_only_what_it_names(tmp_path, encoding):
    path = tmp_path / "my board.toml"
    path.write_text(BASE + "clock_mhz = 75\ndram_bytes = 32e6\n", encoding, newline="\r\n")
    changes = {"name": "my board", "clock_mhz": 75.0, "dram_bytes": 32_000_000}
    assert load_target(path) == dataclasses.replace(load_target(), **changes)


def test_files_in_the_users_folder_are_known_by_name(user_folder, capsys):
    (user_folder / "mine.toml").write_text(BASE + "dsp = 72")
    assert load_target("mine").dsp == 72
    assert main(["targets", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["targets"][-1]["name"] == "mine"
    (user_folder / "zu9cg.toml").write_text(BASE)
    with pytest.raises(FtrainError, match="rename the file"):
        list_targets()


def test_a_printed_target_reads_back(tmp_path, capsys):
    assert main(["targets", "kria-k26"]) == 0
    (tmp_path / "kria-k26.toml").write_text(capsys.readouterr().out)
    assert load_target(tmp_path / "kria-k26.toml") == load_target("kria-k26")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lacks family, part, lut"),
        ("dsp = ", "not a TOML file"),
        ("a = " + "[" * 5000, "not a TOML file"),
        ("#" * 70_000, "is no target"),
        (BASE + "dsps = 4", "did you mean dsp"),
        (BASE + "dsp = -1", "dsp must be a whole number"),
        (BASE + "dsp = 2.5", "dsp must be a whole number"),
        (BASE + "dsp = true", "dsp must be a whole number"),
        (BASE + 'clock_mhz = "100 MHz"', "clock_mhz must be a number"),
        (BASE + "link_bytes_per_second = nan", "link_bytes_per_second must be"),
        (BASE + "bus_bits = 96", "a power of two"),
        (BASE + 'family = "ice40"', "ecp5 or xc7"),
        (BASE + 'part = "LFE5U-85F"', "LFE5U-85F-8BG381C"),
        ('based_on = "zu9cg"\npart = "xc7 [pwd]"', "part number"),
        (BASE + 'board = "kv260"', "family is xcup"),
        (BASE + "watts = -1", "watts must be a number"),
        (BASE + 'ip_address = "224.0.0.1"', "ip_address must be"),
        ('based_on = "virtex"', "based_on must be one of"),
        ('based_on = "bad"', "circle"),
    ],
    ids=lambda text: text[-24:],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(user_folder, capsys, text, message):
    (user_folder / "bad.toml").write_text(text)
    assert main(["targets", "bad"]) == 2
    error = capsys.readouterr().err
    assert message in error and "bad.toml" in error


def test_energy_is_modelled_only_from_a_figure_that_a_target_gives(user_folder, capsys):
    assert all(bool(target.watts) == bool(target.source("Power")) for target in list_targets())
    (user_folder / "mine.toml").write_text('based_on = "zynq-7020"\nwatts = 3')
    assert not load_target("mine").source("Power")
    options = {"multipliers": 4, "batch_size": 4}
    facts = ftrain.plan("mlp", target="mine", **options).facts
    assert facts["joules_per_image"] == pytest.approx(3 * facts["seconds_per_step"] / 4)
    assert ftrain.plan("mlp", **options).facts["joules_per_image"] is None
    assert main("plan mlp --target pynq-z2 --multipliers 4 --batch-size 4".split()) == 0
    assert re.search(r"modelled from the target's 1.85 W\s.*EF-Train", capsys.readouterr().out)


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(FtrainError, match=r"no known target: .*zynq-7020"):
        load_target("zynq")
