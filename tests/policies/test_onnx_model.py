import numpy as np
import pytest

from policies import Candidate, load_policy

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

FEATURES, ACTIONS = list("abcdefghijklmnop"), ["WE", "PS", "CPS"]
WEIGHTS = np.random.default_rng(0).normal(size=(16, 3)).astype(np.float32)
STATES = np.random.default_rng(1).normal(size=(40, 16)).astype(np.float32)
SCORES = STATES @ WEIGHTS
GREEDY = np.eye(3)[SCORES.argmax(axis=1)]


def export_model(path, head, rows="rows", **save_options):
    """A linear model. With `ArgMax` and one row, it has the form of d3rlpy's `save_policy`."""
    helper_module = onnx.helper
    options = {"axis": 1, "keepdims": 0} if head == "ArgMax" else {}
    graph = helper_module.make_graph(
        [
            helper_module.make_node("MatMul", ["input_0", "weights"], ["scores"]),
            helper_module.make_node(head, ["scores"], ["output_0"], **options),
        ],
        "policy",
        [helper_module.make_tensor_value_info("input_0", onnx.TensorProto.FLOAT, [rows, 16])],
        [helper_module.make_empty_tensor_value_info("output_0")],
        [onnx.numpy_helper.from_array(WEIGHTS, "weights")],
    )
    model = helper_module.make_model(
        graph, ir_version=6, opset_imports=[helper_module.make_opsetid("", 11)]
    )
    onnx.save(model, path, **save_options)
    return path


def bind_candidate(path, features=FEATURES, actions=ACTIONS):
    return Candidate.bind("theirs", load_policy(path), features, actions)


@pytest.mark.parametrize("rows", [1, 7, "rows"])
def test_onnx_actions_are_one_hot_after_round_trip(rows, tmp_path):
    candidate = bind_candidate(export_model(tmp_path / "m.onnx", "ArgMax", rows))
    (tmp_path / "m.onnx").unlink()

    restored = Candidate.unpack("theirs", candidate.settings, candidate.arrays, FEATURES, ACTIONS)

    assert candidate.needs_action_order
    assert restored.sha256 == candidate.sha256
    assert np.array_equal(restored(STATES), GREEDY)
    assert restored(STATES[:0]).shape == (0, 3)


def test_onnx_returns_probabilities_unchanged(tmp_path):
    expected = np.exp(SCORES) / np.exp(SCORES).sum(axis=1, keepdims=True)
    assert bind_candidate(export_model(tmp_path / "m.onnx", "Softmax"))(STATES) == pytest.approx(
        expected, abs=1e-5
    )


def test_onnx_requires_q_values_declaration(tmp_path):
    with pytest.raises(ValueError, match=r"'theirs'.*q_values = true"):
        bind_candidate(export_model(tmp_path / "m.onnx", "Identity"))(STATES)

    (tmp_path / "m.toml").write_text('policy = "m.onnx"\nq_values = true')
    assert np.array_equal(bind_candidate(tmp_path / "m.toml")(STATES), GREEDY)


def test_onnx_rejects_wrong_features_actions_and_missing_values(tmp_path):
    path = export_model(tmp_path / "m.onnx", "ArgMax", 1)
    with pytest.raises(ValueError, match=r"'theirs'.*16 features"):
        bind_candidate(path, features=FEATURES[:5])(STATES[:, :5])
    with pytest.raises(ValueError, match=r"'theirs'.*action 2"):
        bind_candidate(path, actions=ACTIONS[:2])(STATES)
    with pytest.raises(ValueError, match=r"'theirs'.*missing value"):
        bind_candidate(path)(STATES * np.nan)


def test_onnx_load_rejects_external_weights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    export_model(
        "m.onnx", "ArgMax", save_as_external_data=True, location="weights", size_threshold=0
    )

    assert (tmp_path / "weights").exists()
    with pytest.raises(ValueError, match=r"m\.onnx.*another file"):
        load_policy("m.onnx")


@pytest.mark.parametrize("byte_count", [0, 10, 200])
def test_onnx_load_rejects_truncated_model(byte_count, tmp_path):
    path = export_model(tmp_path / "m.onnx", "ArgMax")
    path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises(ValueError, match=r"m\.onnx.*damaged"):
        load_policy(path)
