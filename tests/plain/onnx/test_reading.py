"""Files that are damaged, huge, or in two parts."""

import numpy as np
import onnx
import pytest
from onnx import helper

import ftrain
from ftrain.onnx import reading
from tests.helpers.onnx_models import Net, assert_round_trip

IN_TWO_FILES = {"save_as_external_data": True, "location": "net.data", "size_threshold": 0}


def small(batch="n", size=5):
    net = Net(batch, 2, size, size)
    net.head(net("Relu", net.conv(net.x, 2, 2, auto_pad="VALID")), 18)
    return net


def assert_refused(path, cause):
    with pytest.raises(ftrain.FtrainError, match=cause) as raised:
        ftrain.load_model(path)
    assert str(raised.value).startswith(str(path))


def test_external_data(tmp_path):
    assert_round_trip(small().save(tmp_path, **IN_TWO_FILES))
    data = tmp_path / "net.data"
    data.write_bytes(data.read_bytes()[:-4])
    assert_refused(tmp_path / "net.onnx", "'net.data' is cut short")
    data.unlink()
    assert_refused(tmp_path / "net.onnx", "'net.data' is missing")
    assert ftrain.load_model(tmp_path / "trained.onnx").weights


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_outside_the_folder(tmp_path, way):
    proto = onnx.load(small().save(tmp_path, **IN_TWO_FILES), load_external_data=False)
    inner = tmp_path / "inner"
    inner.mkdir()
    (inner / "link").symlink_to(tmp_path / "net.data")
    location = {"relative": "../net.data", "absolute": str(tmp_path / "net.data"), "link": "link"}
    for tensor in proto.graph.initializer:
        next(e for e in tensor.external_data if e.key == "location").value = location[way]
    (inner / "net.onnx").write_bytes(proto.SerializeToString())
    assert_refused(inner / "net.onnx", "outside the model's folder")


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs", b"\x08\x07" + b"\xff" * 9])
def test_no_onnx(tmp_path, content):
    (tmp_path / "net.onnx").write_bytes(content)
    assert_refused(tmp_path / "net.onnx", "no ONNX")


def test_any_damage_gives_a_model_or_a_message(tmp_path):
    whole, path = small().proto().SerializeToString(), tmp_path / "net.onnx"
    random, refused = np.random.RandomState(0), 0
    for _ in range(150):
        damaged = bytearray(whole)
        damaged[random.randint(len(whole))] = random.randint(256)
        path.write_bytes(damaged)
        try:
            ftrain.load_model(path)
        except ftrain.FtrainError as error:
            refused += str(error).startswith(str(path))
    assert refused > 30


def test_huge_file(tmp_path):
    with open(tmp_path / "net.onnx", "wb") as file:
        file.truncate(reading.MAX_BYTES + 1)
    assert_refused(tmp_path / "net.onnx", "larger than the limit")


def test_huge_claims(tmp_path):
    net = small()
    net.tensors[0].dims[0] = 1 << 40
    assert_refused(net.save(tmp_path), "declares")
    assert_refused(small(size=100_000).save(tmp_path), "a sample's shape must hold")
    net = Net("n", 4)
    net("MatMul", net.x, net("ConstantOfShape", [4, 1 << 40]))
    assert_refused(net.save(tmp_path), "constants grow past")


def test_free_rows_and_columns(tmp_path):
    assert_refused(small(size="size").save(tmp_path), "only the batch size free")


@pytest.mark.parametrize(("depth", "cause"), [(2, None), (40, "limit of 50,000 nodes")])
def test_functions_are_inlined_up_to_a_limit(tmp_path, depth, cause):
    net = Net("n", 4)
    net.head(net(f"f{depth}", net.x, domain="own"), 4)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("own", 1)]
    proto = small().proto()
    proto.graph.CopyFrom(
        helper.make_graph(
            net.nodes,
            "net",
            [helper.make_tensor_value_info("x", 1, ["n", 4])],
            [helper.make_tensor_value_info(net.nodes[-1].output[0], 1, ["n", 3])],
            net.tensors,
        )
    )
    proto.opset_import.append(opsets[1])
    for level in range(depth + 1):
        op, domain = (f"f{level - 1}", "own") if level else ("Tanh", "")
        body = [helper.make_node(op, [a], [b], domain=domain) for a, b in ("ab", "bc")]
        proto.functions.append(helper.make_function("own", f"f{level}", "a", "c", body, opsets))
    onnx.save(proto, tmp_path / "net.onnx")
    if cause:
        assert_refused(tmp_path / "net.onnx", cause)
    else:
        assert_round_trip(tmp_path / "net.onnx")
