"""What `synth` and `convert` make for a board. experiments/board_benchmark.py routes the SoC."""

import dataclasses
import re
import subprocess

import pytest
from litex_boards.platforms.lambdaconcept_ecpix5 import Platform

import ftrain
from ftrain.conversion import overlay
from ftrain.conversion.request import Build
from ftrain.errors import FtrainError
from ftrain.isa.design import Design
from ftrain.synthesis import soc
from ftrain.synthesis.soc import sources

DESIGN = Design(lanes=8, columns=2, bus_bits=128)

# Prints each of Vivado's commands, and answers it as after a build that went well.
FAKE_VIVADO = """
proc unknown args {puts $args; return 0}
proc get_property {name object} {expr {$name eq "PROGRESS" ? "100%" : 0}}
rename file real_file
proc file {verb args} {if {$verb ne "copy"} {real_file $verb {*}$args} {puts "file copy $args"}}
source [lindex $argv 0]
"""


@pytest.mark.long
def test_the_ecpix5s_soc_has_its_bios_and_a_pin_for_every_port():
    project = soc.soc_project(DESIGN, ftrain.load_target("ecpix5"))
    top = project.files[f"{project.top}.v"]
    ports = re.findall(r"(?:input|output|inout) +\w+ +(?:\[(\d+):0\] +)?(\w+)", top.split(");")[0])
    bits = {f"{name}[{n}]" for high, name in ports if high for n in range(int(high) + 1)}
    pins = dict(re.findall(r'LOCATE COMP "(.+)" SITE "(\w+)"', project.constraints))
    assert set(pins) == bits | {name for high, name in ports if not high}
    assert pins["clk100"] == Platform().constraint_manager.available[0][2].identifiers[0]
    assert {"ddram_dq[15]", "eth_rx_data[3]"} <= set(pins)
    assert len(project.files[f"{project.top}_rom.init"].split()) > 2000
    assert "ftrain_core.v" in project.sources


def test_only_a_board_gets_a_soc_or_an_overlay():
    for name in ("ecp5-85f", "kria-k26"):
        target = ftrain.load_target(name)
        assert soc.soc_project(DESIGN, target) is None
        assert overlay.vendor_files([Build("top", DESIGN, [])], target, ["top.v"]) == {}


def test_a_soc_that_cannot_be_made_is_refused_with_the_remedy(monkeypatch):
    target = ftrain.load_target("ecpix5")
    with pytest.raises(FtrainError, match="128 at most"):
        soc.soc_project(Design(lanes=16, columns=4, bus_bits=256), target)
    with pytest.raises(FtrainError, match="ip_address"):
        soc.soc_project(DESIGN, dataclasses.replace(target, ip_address=""))
    monkeypatch.setattr(sources, "COMPILER", "no-such-compiler")
    with pytest.raises(FtrainError, match="apt install make gcc-riscv64"):
        soc.soc_project(DESIGN, target)


def test_the_loading_command_keeps_a_path_as_one_word():
    note = soc.loading_note(ftrain.load_target("ecpix5"), "my soc/$top.bit")
    assert "openFPGALoader -b ecpix5 'my soc/$top.bit'" in note and "not run on silicon" in note


def vivado_commands(script):
    """Vivado is not here, so this shows only what the script would ask of it."""
    assert "has not been run" in script.read_text()
    script.with_name("vivado.tcl").write_text(FAKE_VIVADO)
    return subprocess.check_output(["tclsh", script.with_name("vivado.tcl"), script], text=True)


def wired_ports(commands):
    return set(re.findall(rf"get_bd_(?:intf_)?pins {overlay.CELL}/(\w+)", commands))


def test_the_overlays_script_is_tcl_that_wires_every_port_of_the_core(tmp_path):
    folder = tmp_path / "my [overlay]"
    ftrain.convert("mlp", folder, target="kv260", multipliers=4, batch_size=4)
    commands = vivado_commands(folder / overlay.OVERLAY_SCRIPT)
    source = re.search(r"add_files -norecurse (\S+\.v)", commands)[1]
    ports = re.findall(r"^(?:input|output) .*?(\w+);", (folder / source).read_text(), re.MULTILINE)
    assert {port.rpartition("_")[0] or port for port in ports} == {*wired_ports(commands), "irq"}
    assert re.findall(r"file copy .* (\S+)", commands) == ["ftrain.bit", "ftrain.hwh"]


def test_the_pynq_z2_gets_an_overlay_of_each_design_read_as_vhdl_2008(tmp_path):
    builds, names = [Build(top, DESIGN, []) for top in "ab"], ["pck.vhd", "a.vhd", "b.vhd"]
    ((name, text),) = overlay.vendor_files(builds, ftrain.load_target("pynq-z2"), names).items()
    (tmp_path / name).write_text(text)
    commands = vivado_commands(tmp_path / name)
    assert re.findall(r"add_files -norecurse {(.*)}", commands) == [
        "pck.vhd a.vhd",
        "pck.vhd b.vhd",
    ]
    assert re.findall(r"file copy .* (\S+)", commands) == ["a.bit", "a.hwh", "b.bit", "b.hwh"]
    assert commands.count("{VHDL 2008}") == 2 and "processing_system7" in commands
    assert wired_ports(commands) == {"clk", "rst", "s_axil", "m_axi"}
