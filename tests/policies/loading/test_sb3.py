import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sb3_contrib import QRDQN, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from its_env.sb3 import ProbabilityVecEnv
from policies import Network, from_sb3, load_policy
from policies.activations import ACTIVATIONS
from policies.io import archive as archive_io

STATES = np.random.default_rng(0).normal(0, 3, (3000, 4)).astype(np.float32)


def make_dqn(env="CartPole-v1", **policy_kwargs):
    return DQN("MlpPolicy", env, policy_kwargs=policy_kwargs, buffer_size=500, seed=1)


def make_model(algorithm, env, **policy_kwargs):
    options = {
        DQN: {"buffer_size": 500, "learning_starts": 20},
        QRDQN: {"buffer_size": 500, "learning_starts": 20},
        PPO: {"n_steps": 16, "batch_size": 16, "n_epochs": 1},
        A2C: {},
    }
    return algorithm("MlpPolicy", env, policy_kwargs=policy_kwargs, seed=1, **options[algorithm])


def write_card(directory, normalize):
    (directory / "card.toml").write_text(f'policy = "model.zip"\nnormalize = {normalize}')
    return directory / "card.toml"


def assert_same_actions(policy, model, observations, normalize=np.asarray):
    expected, _ = model.predict(normalize(observations), deterministic=True)
    assert len(set(expected)) > 1
    assert np.array_equal(policy(observations).argmax(1), expected)


def save_model(model, directory):
    model.save(directory / "model.zip")
    return directory / "model.zip"


def train_normalized_model(directory, **options):
    env = VecNormalize(DummyVecEnv([lambda: gym.make("CartPole-v1")]), **options)
    model = make_dqn(env).learn(150)
    env.save(directory / "stats.pkl")
    save_model(model, directory)
    write_card(directory, '"stats.pkl"')
    return model, env


def replace_zip_member(path, name, content):
    members = archive_io.read_zip_members(path.read_bytes()) | {name: content}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for member, data in members.items():
            archive.writestr(member, data)


@pytest.mark.parametrize(
    "options",
    [{}, {"net_arch": []}, {"net_arch": [5] * 7}]
    + [{"activation_fn": getattr(torch.nn, name)} for name in ACTIVATIONS],
    ids=str,
)
def test_load_policy_matches_sb3_actions(options, tmp_path):
    model = make_dqn(**options)

    network = load_policy(save_model(model, tmp_path))

    q_values = model.q_net(torch.from_numpy(STATES)).detach().numpy()
    np.testing.assert_allclose(network.q_values(STATES), q_values, atol=1e-5)
    assert np.array_equal(network(STATES).argmax(1), model.predict(STATES, deterministic=True)[0])


@pytest.mark.parametrize("options", [{}, {"clip_obs": 1.5, "epsilon": 0.01}, {"norm_obs": False}])
def test_load_policy_matches_sb3_under_vecnormalize(options, tmp_path):
    model, env = train_normalized_model(tmp_path, **options)
    states = STATES / 10
    expected, _ = model.predict(env.normalize_obs(states), deterministic=True)
    from_sb3(model).save(tmp_path / "model.npz")

    assert 0 < expected.mean() < 1
    for file in ("card.toml", "model.npz"):
        assert np.array_equal(load_policy(tmp_path / file)(states).argmax(1), expected)


def test_load_policy_detects_missing_vecnormalize_in_bounded_space(tmp_path):
    env = DummyVecEnv([lambda: gym.make("MountainCar-v0")])
    assert isinstance(load_policy(save_model(make_dqn(env).learn(150), tmp_path)), Network)

    with pytest.raises(ValueError, match=r"VecNormalize.*normalize ="):
        load_policy(save_model(make_dqn(VecNormalize(env)).learn(150), tmp_path))


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        (PPO, {}),
        (PPO, {"net_arch": []}),
        (PPO, {"net_arch": {"pi": [9] * 6, "vf": [3]}, "share_features_extractor": False}),
        (A2C, {}),
        (A2C, {"activation_fn": torch.nn.ELU, "ortho_init": False}),
        (QRDQN, {}),
        (QRDQN, {"n_quantiles": 3, "net_arch": []}),
        (QRDQN, {"n_quantiles": 7, "activation_fn": torch.nn.Tanh}),
    ],
)
def test_imported_algorithm_matches_predict(algorithm, options, tmp_path):
    model = make_model(algorithm, "Acrobot-v1", **options).learn(32)
    observations = np.random.default_rng(0).normal(0, 5, (1000, 6)).astype(np.float32)

    for policy in (load_policy(save_model(model, tmp_path)), from_sb3(model)):
        assert_same_actions(policy, model, observations)


@pytest.mark.parametrize("algorithm", [DQN, QRDQN, PPO, A2C])
def test_normalized_model_is_refused_without_statistics_even_after_reload(algorithm, tmp_path):
    env = VecNormalize(ProbabilityVecEnv(2))
    model = make_model(algorithm, env).learn(32)
    env.save(tmp_path / "stats.pkl")
    path, card = save_model(model, tmp_path), write_card(tmp_path, '"stats.pkl"')
    noise = np.random.default_rng(0).normal(0, 5, (500, 142))
    observations = env.unnormalize_obs(noise).astype(np.float32)
    assert_same_actions(from_sb3(model), model, observations, env.normalize_obs)

    for new_env in (None, env, env.venv):
        reloaded = algorithm.load(path, new_env)
        reloaded.save(path)

        with pytest.raises(ValueError, match=r"model\.zip.*VecNormalize.*normalize ="):
            load_policy(path)
        assert_same_actions(load_policy(card), model, observations, env.normalize_obs)

    with pytest.raises(ValueError, match=r"VecNormalize.*normalize=False"):
        from_sb3(reloaded)
    policy = from_sb3(reloaded, normalize=tmp_path / "stats.pkl")
    assert_same_actions(policy, model, observations, env.normalize_obs)


def test_reloaded_raw_dqn_is_imported_with_normalize_false(tmp_path):
    model = DQN.load(save_model(make_dqn().learn(20), tmp_path), gym.make("CartPole-v1"))
    save_model(model, tmp_path)

    assert_same_actions(load_policy(write_card(tmp_path, "false")), model, STATES)
    assert_same_actions(from_sb3(model, normalize=False), model, STATES)


def test_reloaded_raw_ppo_needs_no_card(tmp_path):
    path = save_model(make_model(PPO, "CartPole-v1").learn(16), tmp_path)
    model = PPO.load(path, gym.make("CartPole-v1"))

    assert_same_actions(load_policy(save_model(model, tmp_path)), model, STATES)


def test_load_policy_detects_missing_vecnormalize_in_unbounded_space(tmp_path):
    env = make_vec_env("CartPole-v1", 4)
    env.observation_space = gym.spaces.Box(-np.inf, np.inf, (4,))
    assert isinstance(load_policy(save_model(make_dqn(env).learn(80), tmp_path)), Network)

    with pytest.raises(ValueError, match=r"rescaled.*VecNormalize"):
        load_policy(save_model(make_dqn(VecNormalize(env)).learn(80), tmp_path))


def test_load_policy_reads_pickle_protocol_5(tmp_path):
    _, env = train_normalized_model(tmp_path)
    (tmp_path / "stats.pkl").write_bytes(pickle.dumps(env, protocol=5))

    scaling = load_policy(tmp_path / "card.toml").policy.scaling

    assert np.array_equal(scaling(STATES), env.normalize_obs(STATES))


def test_load_policy_does_not_import_torch(tmp_path):
    train_normalized_model(tmp_path)
    script = (
        "import sys, numpy, policies; policies.load_policy('card.toml')(numpy.zeros((1, 4)));"
        "print(*{'torch', 'sklearn', 'scipy', 'stable_baselines3'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).strip() == b""


class FileCreator:
    """Unpickling it creates a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_load_policy_executes_no_pickled_code(tmp_path):
    model, env = train_normalized_model(tmp_path)
    model.extra = env.extra = FileCreator(tmp_path / "ran")
    save_model(model, tmp_path)
    env.save(tmp_path / "stats.pkl")
    assert load_policy(tmp_path / "card.toml")(STATES).shape == (len(STATES), 2)

    torch.save({"q_net.q_net.0.weight": model.extra}, tmp_path / "weights.pth")
    replace_zip_member(
        tmp_path / "model.zip", "policy.pth", (tmp_path / "weights.pth").read_bytes()
    )
    with pytest.raises(ValueError, match=r"model\.zip"):
        load_policy(tmp_path / "model.zip")
    assert not (tmp_path / "ran").exists()


class Doubling(FlattenExtractor):
    def forward(self, observations):
        return 2 * super().forward(observations)


class ReLU(torch.nn.Tanh):
    """Not what its name says."""


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: make_dqn(features_extractor_class=Doubling), "extractor.*Doubling"),
        (lambda: make_dqn(activation_fn=torch.nn.PReLU), "ONNX"),
        (lambda: make_dqn(activation_fn=ReLU), "activation"),
        (lambda: make_dqn("FrozenLake-v1"), "Discrete"),
        (lambda: A2C("MlpPolicy", "Pendulum-v1"), "action space.*Box"),
        (lambda: MaskablePPO("MlpPolicy", "CartPole-v1"), "maskable"),
        (lambda: RecurrentPPO("MlpLstmPolicy", "CartPole-v1"), "recurrent"),
        (
            lambda: make_model(PPO, "CartPole-v1", features_extractor_class=Doubling),
            "extractor.*Doubling",
        ),
    ],
)
def test_load_policy_rejects_unsupported_architectures(build, message, tmp_path):
    model = build()
    with pytest.raises(ValueError, match=rf"model\.zip.*{message}"):
        load_policy(save_model(model, tmp_path))
    with pytest.raises(ValueError, match=rf"{type(model).__name__}.*{message}"):
        from_sb3(model)


@pytest.fixture(scope="module", name="model_directory")
def create_model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    train_normalized_model(directory)
    load_policy(save_model(make_dqn().learn(150), directory)).save(directory / "model.npz")
    return directory


@pytest.mark.parametrize("name", ["model.zip", "model.npz"])
@settings(derandomize=True, max_examples=60, deadline=None)
@given(position=st.floats(0, 0.9999), xor_mask=st.integers(1, 255), truncate_file=st.booleans())
def test_load_policy_rejects_or_recovers_corrupt_model(
    model_directory, name, position, xor_mask, truncate_file
):
    data = bytearray((model_directory / name).read_bytes())
    index = int(position * len(data))
    data[index] ^= xor_mask
    damaged = model_directory / f"damaged-{name}"
    damaged.write_bytes(data[:index] if truncate_file else data)

    try:
        network = load_policy(damaged)
    except ValueError as error:
        assert damaged.name in str(error)
    else:
        assert np.array_equal(
            network(STATES[:50]), load_policy(model_directory / name)(STATES[:50])
        )


@pytest.mark.parametrize("content", [b"", b"text", pickle.dumps([1]), b"Nr\xff\xff\xff\x7f."])
def test_load_policy_rejects_corrupt_statistics(model_directory, content):
    (model_directory / "bad.pkl").write_bytes(content)
    (model_directory / "bad.toml").write_text('policy = "model.zip"\nnormalize = "bad.pkl"')
    with pytest.raises(ValueError, match=r"bad\.pkl"):
        load_policy(model_directory / "bad.toml")


@pytest.mark.parametrize("name", ["model.zip", "model.npz"])
def test_load_policy_rejects_oversized_model(model_directory, name, tmp_path, monkeypatch):
    path = tmp_path / name
    with path.open("wb") as file:
        file.truncate(archive_io.MAX_BYTES + 1)
    with pytest.raises(ValueError, match="limit is 256 MiB"):
        load_policy(path)

    path.write_bytes((model_directory / name).read_bytes())
    replace_zip_member(path, "padding", bytes(2**21))
    monkeypatch.setattr(archive_io, "MAX_BYTES", 2**20)
    with pytest.raises(ValueError, match="limit is 1 MiB"):
        load_policy(path)


def test_network_load_rejects_newer_format(model_directory, tmp_path):
    arrays = dict(np.load(model_directory / "model.npz"))
    arrays["header"] = np.array(arrays["header"].item().replace('"version": 1', '"version": 3'))
    np.savez(tmp_path / "newer.npz", **arrays)
    with pytest.raises(ValueError, match=r"version 3.*Upgrade"):
        Network.load(tmp_path / "newer.npz")
