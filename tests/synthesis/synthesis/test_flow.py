"""The flow, on a design small enough that its every resource can be told by eye."""

import dataclasses
import json
import logging
import shutil
from pathlib import Path

import pytest

from ftrain.errors import FtrainError
from ftrain.synthesis import MissedClock, Project, build, programs, stages
from ftrain.targets import load_target

MAC = """
module mac(input wire clk, input wire we, input wire [9:0] at, input wire signed [11:0] x,
           output reg signed [31:0] total);
    (* no_rw_check *) reg signed [11:0] weights [0:1023];
    reg signed [11:0] w;
    always @(posedge clk) begin
        if (we) weights[at] <= x;
        w <= weights[at];
        total <= total + w * x;
    end
endmodule
"""
PROJECT = Project("mac", {"mac.v": MAC})


def ecp5(**changes):
    return dataclasses.replace(load_target("ecp5-25f"), **{"clock_mhz": 40, **changes})


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setattr(stages, "cache_folder", lambda name: folder)
    return folder


def test_a_bare_core_reaches_a_labelled_bitstream_and_is_cached(tmp_path, caplog):
    report = build(PROJECT, ecp5(), tmp_path / "a folder {with} $odd 'names'")
    assert {key: report.resources[key] for key in ("dsp", "bram", "ff")} == {
        "dsp": 1,
        "bram": 1,
        "ff": 32,
    }
    # The harness has a register for each port's bit, and nothing of the core was optimised away.
    assert report.placed["ff"] == 32 + 23 + 32 and report.placed["dsp"] == 1
    assert 40 < report.fmax_mhz < 200 and "timing harness" in str(report)
    bitstream = Path(report.bitstream)
    assert b"LFE5U-25F-8CABGA381" in bitstream.read_bytes()[:100] and "harness" in bitstream.name
    assert "Max frequency" in (bitstream.parent / "route.log").read_text()
    saved = json.loads((bitstream.parent / "report.json").read_text())
    assert (saved["fmax_mhz"], saved["dsp"], saved["timing_harness"]) == (report.fmax_mhz, 1, True)

    with caplog.at_level(logging.INFO):
        again = build(PROJECT, ecp5(), tmp_path / "again")
    assert caplog.text.count("from the cache") == 4
    assert Path(again.bitstream).read_bytes() == bitstream.read_bytes()

    with pytest.raises(MissedClock) as missed:
        build(PROJECT, ecp5(clock_mhz=300), tmp_path / "again", force=True)
    clock = missed.value.report.limiting_clock
    cells = [hop.cell for hop in clock.critical_path]
    assert "weights" in cells[0] and "multiplier" in cells and "total" in cells[-1]
    delay = sum(hop.logic_ns + hop.routing_ns for hop in clock.critical_path)
    assert 1000 / delay == pytest.approx(clock.achieved_mhz, rel=0.01)
    assert "multiplier  mac.v:9" in str(missed.value)
    assert not Path(again.bitstream).exists()


def test_a_design_with_pins_needs_no_harness(tmp_path):
    blink = """module blink(input wire osc, output wire led);
        reg [7:0] count; always @(posedge osc) count <= count + 1; assign led = count[7];
    endmodule"""
    pins = 'LOCATE COMP "osc" SITE "G2";\nLOCATE COMP "led" SITE "B2";\n'
    project = Project(
        "blink", {"blink.v": blink}, constraints=pins + 'FREQUENCY PORT "osc" 25 MHZ;'
    )
    report = build(project, ecp5(), tmp_path)
    assert [(clock.name, clock.required_mhz) for clock in report.clocks] == [("osc", 25)]
    assert Path(report.bitstream).name == "blink.bit" and not report.timing_harness


@pytest.mark.parametrize(
    ("target", "tool", "rams"), [("zynq-7020", "vivado", 1), ("stratix-v", "quartus", 2)]
)
def test_a_vendors_part_gets_counts_and_a_script_marked_as_not_run(tmp_path, target, tool, rams):
    report = build(PROJECT, target, tmp_path)
    assert (report.resources["dsp"], report.resources["bram"]) == (1, rams)
    assert report.fmax_mhz is None and report.bitstream is None and "not been run" in str(report)
    script = Path(report.vendor_script).read_text()
    assert report.vendor_script.endswith(f"{tool}.tcl") and load_target(target).part in script
    (constraints,) = tmp_path.glob("constraints.*")
    assert constraints.name in script and (tool == "vivado" or "SYNTHESIS=1" in script)
    assert f"-period {1000 / load_target(target).clock_mhz:.3f}" in constraints.read_text()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("always @* if (a) y = clk;", "latch"),
        ("wire lost; always @(posedge clk) y <= a & lost;", "lost.* has no driver"),
        ("always y", "syntax error"),
    ],
)
def test_faulty_verilog_is_refused_with_the_cause_and_the_log(tmp_path, body, message):
    source = f"module bad(input wire clk, input wire a, output reg y); {body} endmodule"
    with pytest.raises(FtrainError, match=f"(?s){message}.*synthesis.log"):
        build(Project("bad", {"bad.v": source}), ecp5(), tmp_path)


def test_a_design_that_is_too_large_is_not_routed(tmp_path):
    with pytest.raises(FtrainError, match="needs 1 DSP blocks, and ecp5-25f has 0"):
        build(PROJECT, ecp5(dsp=0), tmp_path)
    assert not (tmp_path / "route.log").exists()


@pytest.mark.parametrize("name", ["mac.v", "route.log", "mac_timing_harness.bit"])
def test_a_users_file_is_not_overwritten(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(FtrainError, match="force=True"):
        build(PROJECT, ecp5(), tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "mine")]


def test_the_cache_keeps_to_its_size_and_follows_the_source(tmp_path, cache, monkeypatch):
    def registers(source):
        project = Project("mac", {"mac.v": source})
        return build(project, ecp5(), tmp_path, route=False, force=True).resources["ff"]

    assert registers(MAC) == 32
    one_entry = sum(path.stat().st_size for path in cache.rglob("*"))
    monkeypatch.setattr(stages, "CACHE_BYTES", 1.5 * one_entry)
    assert registers(MAC.replace("31:0", "29:0")) == 30
    assert len(list(cache.iterdir())) == 1


def test_programs_come_from_the_variable_then_yowasp_then_path(tmp_path, monkeypatch):
    monkeypatch.delenv("FTRAIN_ECPPACK", raising=False)
    assert "yowasp" in programs.find_command("ecppack")[-1]
    monkeypatch.setenv("FTRAIN_ECPPACK", "true")
    native = shutil.which("true")
    assert programs.find_command("ecppack") == [native]
    monkeypatch.delenv("FTRAIN_ECPPACK")
    monkeypatch.setitem(programs.PROGRAMS, "ecppack", "not_installed")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(FtrainError, match="pip install yowasp"):
        build(PROJECT, ecp5(), tmp_path / "out")
    assert not (tmp_path / "out").exists()
    (tmp_path / "ecppack").symlink_to(native)
    assert programs.find_command("ecppack") == [str(tmp_path / "ecppack")]


def test_names_that_are_not_plain_words_stay_out_of_scripts():
    with pytest.raises(FtrainError, match="plain Verilog name"):
        Project("top; stat", {})
    with pytest.raises(FtrainError, match="source's name"):
        Project("top", {"../top.v": ""})
