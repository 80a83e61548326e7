import jax
import jax.extend.random
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from qbjax import random
from qbjax._xla import sampler
from tests.support import FALSE_ALARM


def key(trial=0, seed=0, stream=random.Stream.RECORD):
    return random.stream_key(random.seed_words(seed), stream, trial)


@pytest.mark.parametrize(
    ("words", "counter", "expected"),
    [  # Random123's known answers for threefry2x32 with 20 rounds
        ((0, 0), (0, 0), (0x6B200159, 0x99BA4EFE)),
        ((0xFFFFFFFF,) * 2, (0xFFFFFFFF,) * 2, (0x1CB996FC, 0xBB002BE7)),
        ((0x13198A2E, 0x03707344), (0x243F6A88, 0x85A308D3), (0xC4923A9C, 0x483DF7A0)),
    ],
)
def test_known_answers(words, counter, expected):
    assert tuple(map(int, sampler.threefry(jnp.asarray(np.uint32(words)), *np.uint32(counter)))) == expected


@pytest.mark.parametrize("size", [1, 2, 129])
def test_a_draw_holds_the_first_words_of_jaxs_own_hashes_and_then_the_second(size):
    half, keys = -(-size // 2), jax.random.split(key(), 9)
    counters = np.uint32([*range(half), *[0] * half])
    expected = [jax.extend.random.threefry_2x32(words, counters)[:size] for words in jax.random.key_data(keys)]
    np.testing.assert_array_equal(jax.vmap(lambda own: jax.random.bits(own, (size,), np.uint32))(keys), expected)


def test_box_muller_equals_the_formula_in_float64():
    a, b = np.random.default_rng(0).integers(2**32, size=(2, 100_000), dtype=np.uint32)
    a[:2] = 0, 1
    radius = np.sqrt(-2 * np.log(((a >> 1) + 0.5) / 2**31)) * np.where(a & 1, -1, 1)
    angle = b.view(np.int32) * np.pi / 2**32
    found = np.array(sampler._box_muller(jnp.asarray(a), jnp.asarray(b)))
    np.testing.assert_allclose(found, radius * [np.cos(angle), np.sin(angle)], atol=2e-5)
    assert np.hypot(*found[:, 0]) == pytest.approx(6.66, abs=0.005)


@pytest.mark.optimised
def test_the_logarithm_is_right_to_the_last_place_on_all_that_a_uniform_can_be():
    uniforms = np.exp2(np.linspace(-32, 0, 1_000_001), dtype=np.float32)
    exact = np.log(uniforms.astype(float))
    assert (abs(jax.jit(sampler._logarithm)(uniforms) - exact) <= np.spacing(np.float32(-exact))).all()


@pytest.mark.parametrize("count", [1, 3, 17])
def test_the_keys_of_a_split_are_jaxs_own_hashes_of_their_numbers(count):
    keys, counters = jax.random.split(key(), 9), np.uint32([*range(count), *[2] * count])
    hashes = [jax.extend.random.threefry_2x32(words, counters).reshape(2, -1).T for words in jax.random.key_data(keys)]
    np.testing.assert_array_equal(jax.random.key_data(jax.vmap(lambda own: jax.random.split(own, count))(keys)), hashes)


def test_normals_have_the_right_law_and_tails():
    values = np.asarray(random.normal(key(), (20_000_001,)))
    assert stats.kstest(values[::10], "norm").pvalue > FALSE_ALARM
    for level in (2, 3, 4, 4.5):
        for count in ((values > level).sum(), (values < -level).sum()):
            assert stats.binomtest(int(count), len(values), stats.norm.sf(level)).pvalue > FALSE_ALARM


def test_normals_from_one_hash_and_neighbouring_trials_are_independent():
    rows = np.asarray(jax.vmap(lambda trial: random.normal(key(trial), (2, 250_000)))(jnp.arange(4))).reshape(8, -1)
    for series in (rows, rows**2):
        assert abs(np.corrcoef(np.vstack([series, np.roll(series, 1, 1)])) - np.eye(16)).max() < 5.8 / 500


def test_seeds_streams_and_uses_of_a_key_all_differ():
    keys = [key(seed=5), key(seed=2**32 + 5), key(1, 5), key(0, 5, random.Stream.REFERENCE), *jax.random.split(key())]
    keys += [jax.random.fold_in(key(), index) for index in (0, 1)]
    assert len({tuple(jax.random.key_data(k).tolist()) for k in keys}) == len(keys)


@pytest.mark.parametrize(("name", "law"), [("uniform", "uniform"), ("laplace", "laplace"), ("normal", "norm")])
def test_jax_samplers_accept_the_key(name, law):
    assert stats.kstest(getattr(jax.random, name)(key(), (200_001,)), law).pvalue > FALSE_ALARM
