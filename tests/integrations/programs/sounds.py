"""Recordings for the programs that look for speech."""

import numpy as np

RATE = 16000


def recording(seconds):
    """A buzz with a wavering pitch and moving formants, which passes for a voice, in every other second."""
    time = np.arange(int(seconds * RATE)) / RATE
    pitch = 120 + 25 * np.sin(5 * time)
    phase = 2 * np.pi * np.cumsum(pitch) / RATE
    formants = [550 + 250 * np.sin(19 * time), 1500 + 600 * np.sin(13 * time), 2600]
    voice = sum(
        np.sin(k * phase) * sum(1 / (1 + ((k * pitch - f) / 90) ** 2) for f in formants) / k for k in range(1, 26)
    )
    syllables = np.abs(np.sin(4 * np.pi * time)) * (time % 2 > 1)
    return (0.5 * voice * syllables + np.random.default_rng(0).normal(0, 0.002, len(time))).astype(np.float32)
