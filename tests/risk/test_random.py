import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from modalcore_kernels.core.jit import kernel
from modalcore_kernels.risk.random import fill_bits, fill_normals
from tests.reference.risk import WORD_MASK, compute_philox


@kernel
def draw_block(seed, block, stream, count):
    """Return the bits `(2, 2 count)` of one stream of one block, and `8 count` normals from them."""
    bits = np.empty((2, 2 * count), np.uint64)
    normals = np.empty(8 * count, np.float32)
    fill_bits(seed, block, stream, bits)
    fill_normals(bits[0].view(np.int32), bits[1].view(np.int16), normals)
    return bits, normals


def get_words(bits, index):
    return tuple(int(word) for word in bits[:, index].copy().view(np.uint32))


def test_reference_matches_published_philox_vectors():
    assert compute_philox((0,) * 4, (0, 0)) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)
    assert compute_philox((WORD_MASK,) * 4, (WORD_MASK, WORD_MASK)) == (
        0x408F276D,
        0x41C83B0E,
        0xA20BC7C6,
        0x6D5451FD,
    )


@given(st.integers(0, 2**64 - 1), st.integers(0, 2**62), st.integers(0, 2**31), st.integers(1, 70))
def test_bits_match_reference_philox(seed, block, stream, count):
    bits, _ = draw_block(np.uint64(seed), block, stream, count)
    for index in (0, count, 2 * count - 1):
        assert get_words(bits, index) == compute_philox(
            (index, stream, block & WORD_MASK, block >> 32), (seed & WORD_MASK, seed >> 32)
        )


@pytest.fixture(scope="module")
def random_block():
    return draw_block(np.uint64(7), 3, 1, 1_250_000)


def test_normals_match_box_muller_to_float32_accuracy(random_block):
    radius_words = random_block[0][0].view(np.int32)
    radius = np.sqrt(-2 * np.log(((radius_words & 0x7FFFFFFF) + 0.5) / 2**31))
    angle = (random_block[0][1].view(np.int16)[: len(radius_words)] + 0.5) * np.pi / 2**16
    expected = np.append(np.where(radius_words < 0, -radius, radius) * np.cos(angle), radius * np.sin(angle))
    error = np.abs(random_block[1] - expected)
    assert error[np.tile(radius, 2) > 0.1].max() < 3e-6
    assert error.max() < 4e-4  # the uniform's rounding error matters only where the radius is near zero


def test_normals_match_normal_distribution_including_tails(random_block):
    normals = random_block[1].astype(float)
    edges = np.concatenate([[-np.inf], np.arange(-4.5, 4.6, 0.1), [np.inf]])
    assert (
        stats.chisquare(np.histogram(normals, edges)[0], np.diff(stats.norm.cdf(edges)) * len(normals)).pvalue
        > 1e-3
    )
    for sigmas in (3, 4, 4.5, 5):
        assert (
            stats.binomtest(
                int((abs(normals) > sigmas).sum()), len(normals), 2 * stats.norm.sf(sigmas)
            ).pvalue
            > 1e-3
        )


def test_normals_are_independent_across_indices_streams_and_seeds(random_block):
    normals = random_block[1].astype(float)
    size = 400_000
    others = [normals[1:], normals[len(normals) // 2 :]]
    others += [
        draw_block(np.uint64(seed), *counter, size // 4)[1]
        for seed, *counter in ((8, 3, 1), (7, 4, 1), (7, 3, 2))
    ]
    for other in others:
        for power in (1, 2):
            assert abs(np.corrcoef(normals[:size] ** power, other[:size] ** power)[0, 1]) < 4 / np.sqrt(size)
