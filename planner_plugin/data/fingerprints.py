"""Digests that recognize an episode in another log."""

import hashlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

MAX_DUPLICATE_FRACTION = 0.05  # Above it, other students may well have the same episodes too.
ID_BITS = np.uint64(0xFFFF)  # The bits of a fingerprint that tell identical episodes apart.


def hash_contents(observations: Iterable[NDArray], actions: Iterable[Iterable[str]]) -> NDArray:
    """Hash what the tutor saw and did. Rewards are omitted, because they are revised later.

    Args:
        observations: (steps, features) float32 values of each episode.
        actions: The action names of each episode.

    Returns:
        (students,) uint64 digests.
    """
    return _hash_messages(
        # Equal values get equal bytes: NaN has many encodings, and 0 has two.
        np.where(np.isnan(values), np.inf, values + 0).astype("<f4").tobytes()
        + "\0".join(names).encode()
        for values, names in zip(observations, actions, strict=True)
    )


def hash_ids(students: Iterable[str], contents: Iterable[Iterable[str]]) -> NDArray:
    """Return the (students,) uint64 digests of each id followed by the texts in `contents`."""
    pairs = zip(students, contents, strict=True)
    return _hash_messages("\0".join([student, *texts]).encode() for student, texts in pairs)


def combine_digests(contents: NDArray, with_ids: NDArray) -> NDArray:
    """Build fingerprints from (students,) digests of the contents, without and with the id.

    A content that may not identify one student is replaced by the digest with the id.
    """
    _, inverse, counts = np.unique(contents, return_inverse=True, return_counts=True)
    is_duplicate = counts[inverse] > 1
    is_ambiguous = is_duplicate | (is_duplicate.mean() > MAX_DUPLICATE_FRACTION)
    return np.where(is_ambiguous, with_ids, contents & ~ID_BITS | with_ids & ID_BITS)


def match_digests(contents: NDArray, with_ids: NDArray, fingerprints: NDArray) -> NDArray:
    """Return a (students,) mask of the episodes that `fingerprints` describe.

    A fingerprint that matches no student's content and id matches by content alone.
    """
    exact = contents & ~ID_BITS | with_ids & ID_BITS
    unmatched = fingerprints[~np.isin(fingerprints, exact)]
    is_exact = np.isin([exact, with_ids], fingerprints).any(axis=0)
    return is_exact | np.isin(contents & ~ID_BITS, unmatched & ~ID_BITS)


def _hash_messages(messages: Iterable[bytes]) -> NDArray:
    digests = b"".join(hashlib.sha256(message).digest()[:8] for message in messages)
    return np.frombuffer(digests, dtype="<u8")
