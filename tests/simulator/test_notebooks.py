"""Executes the notebooks at a small size, and checks what they compute with their own variables."""

import pytest

from tests.helpers.notebooks import NOTEBOOKS, execute, pictures, read

SMALL = {
    "1": {"MODEL": "mlp", "EPOCHS": 2},
    "2": {"MODEL": "mlp", "WIDTHS": [8, 12], "SEEDS": 2, "EPOCHS": 1},
    "3": {"BATCH": 8, "MULTIPLIERS": 16, "LANES": 8, "REPEATS": 1},
    "4": {"MODEL": "mlp", "BATCH": 8, "LARGE_BATCH": 16},
    "5": {"MODEL": "lenet5-classic", "EXAMPLES": 48, "EPOCHS": 12},
    "6": {"STEPS": 200},
    "7": {},
}
CHECKS = {
    "1": """
        assert score.accuracy == run.test_accuracy > 0.85
        assert score.confusion.trace() / len(digits.test.y) == score.accuracy
        assert len(run.history_frame().dropna()) == EPOCHS
    """,
    "2": """
        assert accuracy.min().min() > 80
        assert (accuracy.mean() - accuracy.float32.mean()).abs().max() < 1
        away = {name: (own - curves["float32"]).abs().mean().mean() for name, own in curves.items()}
        assert 0 < 1.5 * away["12 bits"] < away["8 bits"], away
        assert resources.dsp.tolist() == [128, 128]
        assert resources.lut["8 bits"] < resources.lut["12 bits"]
    """,
    "3": """
        assert ours.sum() == run.report["cycles"] and (seconds > 0).all().all()
        assert round(seconds["F-CNN (published)"].sum(), 2) == 21.36
        swapping, resident = costs["per-module, 1 card"], costs["resident, 1 card"]
        loads = len(run.report["module_cycles"])
        assert round(swapping["reconfiguration (s)"] / loads, 6) == 0.8
        assert resident["reconfiguration (s)"] == 0
        assert abs(resident["compute (s)"] * CLOCK / ours.sum() - 1) < 0.1
    """,
    "4": """
        assert all(0 < row["with the link"] < row["core, images/s"] for row in rows.values())
        assert rows["ecp5-85f"]["with the link"] == round(plan.facts["images_per_second"])
        assert plan.facts["fits"] and rows["ecp5-85f"]["update on the"] == "device"
        slow, faster = (
            ftrain.plan(MODEL, batch_size=BATCH, target=target, update="host").facts
            for target in ("ecp5-85f", fast)
        )
        assert slow["busy_seconds"]["link"] > slow["busy_seconds"]["compute"]
        assert plan.facts["link_bytes_per_step"] < slow["link_bytes_per_step"] / 10
        assert faster["images_per_second"] > 2 * slow["images_per_second"]
    """,
    "5": """
        assert old.test_accuracy > 0.85, old
        assert tuned.test_accuracy > 0.45, tuned  # chance is 0.2
        for name, weight in old.weights.items():
            same = (tuned.weights[name] == weight).all()
            assert same == name.startswith("conv"), name
        modelled = plan.facts["cycles_per_step"]
        assert abs(2 * modelled / simulated.report["cycles"] - 1) < 0.02
    """,
    "6": """
        assert trainer.classes == tuple("0123456789")
        old, new = plain.loc[STEPS // 2]
        assert old > 85 and new == 0, plain
        old, new = plain.iloc[-1]
        assert old < 5 and new > 75, plain
        assert replayed.iloc[-1].min() > 55, replayed
    """,
    "7": """
        assert min(run.test_accuracy for run in runs.values()) > 0.7
        assert unet.model.classes == ("0", "1", "2") and unet.report["test_mean_iou"] > 0.7
        assert caught > 0.7
    """,
}


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_it_runs_and_its_claims_hold(path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # BLAS threads spin on a busy machine
    number = path.name[0]
    assert pictures(execute(path, CHECKS[number], **SMALL[number])) == pictures(read(path)) > 0
