import dataclasses
import json

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import ftrain
from ftrain import zoo
from ftrain.cli import main
from ftrain.compiler.image import Image
from ftrain.conversion.request import read_request
from ftrain.cost.designs import Search, check_fits, choose, choose_design
from ftrain.cost.resources import ENGINE_DSPS
from ftrain.cost.update import ENGINE
from ftrain.ir.lowering import lower_inference, lower_training
from ftrain.isa.design import BASIC_UNITS, Design, Unit
from ftrain.numbers import Format
from ftrain.options import Hardware, Recipe
from ftrain.parallel.placement import place
from ftrain.planning.devices import ModelledDevice
from ftrain.planning.plans import training_program
from ftrain.planning.timeline import model_step, settled
from ftrain.targets import list_targets
from tests.helpers.networks import assert_same_run, random_graph, train_briefly


def program_of(model, batch_size=64):
    graph = zoo.build(model) if isinstance(model, str) else random_graph(model)
    return training_program(graph, Recipe(batch_size=batch_size), batch_size)


def target_with(**changes):
    return dataclasses.replace(ftrain.load_target(), **changes)


def too_small_for_resident(options):
    hardware = Hardware(target=target_with(bus_bits=64), strategy="resident", **options)
    lut = min(c.resources["lut"] for c in Search(program_of("lenet5"), hardware).candidates())
    return target_with(bus_bits=64, lut=int(lut / 0.76))


@pytest.mark.parametrize("model", zoo.ZOO)
def test_the_default_target_gets_the_design_that_is_routed(model):
    design = choose_design(program_of(model), Hardware())
    assert dataclasses.replace(design, units=design.units & BASIC_UNITS) == Design()


@pytest.mark.parametrize(
    ("model", "units"),
    [
        ("lenet5", ENGINE),
        ("lstm", Unit.FUSION | Unit.GATHER),
        ("cnn1x", Unit.FUSION | Unit.PAIRS | ENGINE),
    ],
)
def test_a_design_has_only_the_units_that_pay(model, units):
    assert choose_design(program_of(model), Hardware()).units == BASIC_UNITS | units


@settings(max_examples=20)
@given(
    model=st.sampled_from(["mlp", "lenet5"]),
    shares=st.tuples(*[st.floats(0.15, 1)] * 4),
    bus_bits=st.sampled_from([64, 128, 256]),
    grown=st.sampled_from(["lut", "ff", "bram", "dsp", "bus_bits", "dram_bytes_per_second"]),
)
def test_more_resources_give_no_worse_plan(model, shares, bus_bits, grown):
    """But for designs that the search counts as equally quick, which are within a tenth."""
    whole, names = ftrain.load_target("kria-k26"), ("lut", "ff", "bram", "dsp")
    room = {name: int(getattr(whole, name) * x) for name, x in zip(names, shares, strict=True)}
    small = dataclasses.replace(whole, bus_bits=bus_bits, **room)
    large = dataclasses.replace(small, **{grown: 2 * getattr(small, grown)})
    before, after = (choose(program_of(model), Hardware(target=t)) for t in (small, large))
    assume(before.fits)
    assert after.fits and after.seconds <= 1.1 * before.seconds


def test_a_wider_port_does_not_slow_the_k26():
    ports = (dataclasses.replace(ftrain.load_target("kria-k26"), bus_bits=n) for n in (128, 512))
    narrow, wide = (choose(program_of("lenet5"), Hardware(target=target)) for target in ports)
    assert wide.seconds <= narrow.seconds


@pytest.mark.parametrize("target", list_targets(), ids=lambda target: target.name)
def test_every_target_gets_a_design_that_it_holds_and_that_runs_the_model(target):
    program = program_of("lenet5")
    choice = choose(program, Hardware(target=target))
    check_fits(program, Hardware(target=target))
    assert all(choice.resources[name] <= room for name, room in target.room.items())
    assert choice.design.bus_bits <= target.bus_bits and choice.strategy == "resident"
    assert Image(program, choice.design).size <= target.dram_bytes


def test_a_small_batch_gets_few_lanes_and_options_are_honoured():
    assert choose_design(program_of("lenet5", 8), Hardware()).lanes <= 16
    design = choose_design(program_of("lenet5"), Hardware(multipliers=1024, lanes=128))
    assert (design.lanes, design.columns) == (128, 8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"multipliers": 100}, "multipliers= must be a power of two"),
        ({"multipliers": 8, "lanes": 16}, "for 16 lanes"),
        ({"lanes": 3}, "lanes= must be"),
        ({"bits": "float"}, "bits='float'"),
        ({"devices": 10**9}, "devices= must be at most"),
        ({"target": target_with(dram_bytes=1 << 20)}, "MiB of DRAM"),
        ({"target": target_with(bram=3)}, "block RAMs.*no design fits"),
    ],
)
def test_what_cannot_be_planned_is_refused(options, message):
    with pytest.raises(ftrain.FtrainError, match=message):
        ftrain.plan("lenet5", **options)


def test_the_nearest_design_that_a_refusal_names_does_fit(capsys):
    command = ["plan", "lenet5", "--target", "ecp5-25f"]
    assert main([*command, "--multipliers", "128"]) == 2
    cause, _, nearest = capsys.readouterr().err.partition("the nearest design that fits is")
    assert "128 DSP blocks" in cause
    assert main([*command, *nearest.split()]) == 0


def test_without_a_target_a_large_array_is_planned_and_marked():
    found = ftrain.plan("mlp", multipliers=512)
    assert not found.facts["fits"] and f"{512 + ENGINE_DSPS} DSP blocks" in found.misfit


def test_a_design_for_each_module_is_the_last_way_to_fit():
    program, options = program_of("lenet5"), {"multipliers": 128, "lanes": 32}
    choice = choose(program, Hardware(target=too_small_for_resident(options), **options))
    assert (choice.strategy, choice.fits) == ("per-module", True)


def test_the_command_prints_its_keys_and_draws(tmp_path, capsys):
    assert main(["plan", "lenet5", "--json", "-o", str(tmp_path / "plan.svg")]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert facts["multipliers"] == 128 and facts["basis"] == "modelled, from descriptors"
    assert sum(m["cycles"] for m in facts["modules"]) == pytest.approx(
        facts["cycles_per_step"], 1e-4
    )
    assert sum(m["macs"] for m in facts["modules"]) == 64 * 6_591_000
    bounds = {module["name"]: module["bound"] for module in facts["modules"]}
    assert (bounds["tanh1+conv2+pool2"], bounds["tanh1:input-gradient"]) == ("array", "memory")
    assert facts["update"] == "device" and 64 * 784 * 2 < facts["link_bytes_per_step"] < 200_000
    assert 0.9 < facts["images_per_second"] / facts["core_images_per_second"] < 1
    assert (tmp_path / "plan.svg").read_text().count('<g id="axes_') == 2
    assert main(["plan", "lenet5", "-o", str(tmp_path / "plan.svg")]) == 2


def test_reconfiguration_counts_and_a_second_device_hides_some():
    options = {"target": target_with(link_bytes_per_second=1e12), "strategy": "per-module"}
    one = ftrain.plan("mlp", **options)
    two = ftrain.plan("mlp", devices=2, **options).step
    assert one.step.seconds == pytest.approx(0.75 * len(one.facts["modules"]), 0.01)
    assert two.hardware.parallel == "pipeline" and two.seconds < 0.7 * one.step.seconds


def test_slow_dram_slows_the_step():
    slow = ftrain.plan("mlp", target=target_with(dram_bytes_per_second=0.2e9)).facts
    assert slow["cycles_per_step"] > 3 * ftrain.plan("mlp").facts["cycles_per_step"]
    assert slow["peak_dram_bytes_per_second"] <= 0.2e9


def test_scaling_is_nearly_linear_until_the_link_fills():
    fast = target_with(link_bytes_per_second=8e9, link_latency_seconds=20e-6)
    found = ftrain.plan("lenet5", batch_size=512, devices=4, target=fast)
    rates = dict(zip(*(found.facts["scaling"][key] for key in ("devices", "data")), strict=True))
    assert found.facts["parallel"] == "data"
    assert 3.4 < rates[4] / rates[1] < 4 and rates[64] < 16 * rates[1]
    assert rates[4] == pytest.approx(found.facts["images_per_second"], 0.01)
    assert len(found.plot().axes) == 3


@pytest.mark.parametrize("model", zoo.ZOO)
def test_the_analytic_model_is_near_that_of_the_descriptors(model):
    rough, exact = (model_step(program_of(model, 32), Hardware(), most) for most in (0, 1e9))
    assert (rough.exact, exact.exact) == (False, True)
    assert rough.cycles == pytest.approx(exact.cycles, 0.1)


def test_a_long_batch_is_extrapolated_from_its_first_blocks(monkeypatch):
    def cycles():
        device = ModelledDevice(program_of("lenet5", 384), Hardware(), 1e9)
        return [cost.cycles for cost in device.costs(range(len(device.image.jobs)), 384, True)]

    extrapolated = cycles()
    monkeypatch.setattr("ftrain.planning.devices._FOLLOWED_BLOCKS", 12)
    assert extrapolated == pytest.approx(cycles(), 0.03)


@pytest.mark.parametrize("seed", range(10))
def test_a_placement_has_every_spec_once_and_trains_the_bits_of_one_device(seed):
    strategy = "per-module" if seed % 3 == 0 else "resident"
    options = {"devices": 2 + seed % 2, "parallel": "pipeline", "strategy": strategy}
    program = program_of(seed, 37)
    stages, _ = place(program, Hardware(**options))
    assert tuple(spec for stage in stages for spec in stage.specs) == program.specs
    assert len({stage.device for stage in stages}) >= 2
    graph = random_graph(seed)
    alone = train_briefly(graph, backend="ref")
    assert_same_run(train_briefly(graph, backend="ref", **options), alone)


def test_without_a_mode_train_takes_the_planners():
    options = {"devices": 2, "strategy": "per-module"}
    assert settled(program_of(1, 37), Hardware(**options)).parallel == "pipeline"
    assert train_briefly(random_graph(1), backend="ref", **options).report["parallel"] == "pipeline"


def test_rounding_does_not_stall_the_cycle_model():
    """This design makes many short stores, whose left-over fractions of a beat once added up."""
    device = ModelledDevice(program_of("resnet8"), Hardware(target="stratix-v"), 1e9)
    costs = device.costs(range(3), 64, True)
    assert all(cost.cycles > cost.stepping > 0 for cost in costs)


def test_frozen_weights_do_not_cross_the_link():
    def link(**options):
        return ftrain.plan("mlp", update="host", **options).facts["link_bytes_per_step"]

    saved_bytes = link() - link(freeze=["fc1"])
    # Two bytes of each weight go down, and four of its gradient come back.
    assert saved_bytes > 6 * 784 * 256


def test_the_host_updates_where_memory_is_slow_and_each_weight_then_goes_once():
    found = ftrain.plan("lenet5", target="ecpix5")
    assert found.facts["update"] == "host" and found.design.units & ENGINE == Unit.GATHER
    assert 6 * 431_080 < found.facts["link_bytes_per_step"] < 7 * 431_080
    assert found.step.seconds < 0.7 * sum(found.facts["busy_seconds"].values())
    forced = ftrain.plan("lenet5", target="ecpix5", update="device")
    assert forced.design.multipliers == 128 and forced.step.seconds > found.step.seconds


def test_a_link_that_is_quicker_than_the_engine_carries_every_copy():
    assert not choose_design(program_of("lenet5"), Hardware(target="stratix-v")).units & ENGINE


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        ("mlp", {"optimizer": "sgd"}, "clip"),
        ("mlp", {"prune": 0.5}, "prune"),
        ("mlp", {"devices": 2, "parallel": "data"}, "several devices"),
        ("mlp", {"strategy": "per-module"}, "per-module"),
    ],
)
def test_what_the_engine_lacks_falls_to_the_host_or_is_refused(model, options, cause):
    options = {"batch_size": 4, "multipliers": 16, **options}
    assert ftrain.plan(model, **options).facts["update"] == "host"
    with pytest.raises(ftrain.FtrainError, match=f"update='device' is not possible.*{cause}"):
        ftrain.plan(model, update="device", **options)


def test_a_class_maps_loss_is_left_to_the_host():
    program = training_program(zoo.build("unet"), Recipe(), 2)
    assert ":loss" in {handle.name for handle in program.given}


def test_one_job_of_each_kind_prices_a_long_sequence(monkeypatch):
    program = lower_training(zoo.build("lstm", (5, 1, 9)), Format(), 32).program
    by_kind = model_step(program, Hardware(), 1e9).cycles
    monkeypatch.setattr("ftrain.planning.devices._FOLLOWED_JOBS", 10**6)
    assert by_kind == pytest.approx(model_step(program, Hardware(), 1e9).cycles, 1e-3)


def test_pruning_to_a_quarter_pays():
    def cycles(lower, **sparse):
        graph = zoo.build("mlp")
        graph.sparse |= sparse
        return model_step(lower(graph, Format(), 64).program, Hardware(), 1e9).cycles

    quarter = {"fc1": (1, 4), "fc2": (1, 4)}
    assert cycles(lower_inference) > 3 * cycles(lower_inference, **quarter)
    assert cycles(lower_training) > 2.5 * cycles(lower_training, **quarter)


def test_convert_takes_the_planners_strategy():
    options = {"multipliers": 128, "lanes": 32}
    target = too_small_for_resident(options)
    assert len(read_request("lenet5", None, {"target": target, **options}).builds) > 1
    assert len(read_request("lenet5", None, options).builds) == 1
