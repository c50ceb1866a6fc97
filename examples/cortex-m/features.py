"""Prints what MLPerf Tiny's keyword spotter takes for a second of speech, as numbers for a C array.

espeak-ng -v en-us -w yes.wav yes && python features.py yes.wav > yes.inc
"""

import sys
import wave

import numpy as np
from numpy.typing import NDArray

RATE, FRAME, STRIDE, POINTS = 16000, 480, 320, 512
BANDS, COEFFICIENTS = 40, 10
SCALE, ZERO_POINT = 0.5847029, 83


def one_second(path: str) -> NDArray[np.float64]:
    """The first channel of a 16-bit file, at full volume and over faint noise, as a microphone would give it."""
    with wave.open(path) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2")[:: file.getnchannels()]
        count = len(samples) * RATE // file.getframerate()
    sound = np.fft.irfft(np.fft.rfft(samples), count)[:RATE]
    sound = np.pad(sound / sound.max(), ((RATE - len(sound)) // 2, RATE))[:RATE]
    return np.asarray(sound + np.random.default_rng(0).normal(0, 1e-3, RATE))


def cepstrum(sound: NDArray[np.float64]) -> NDArray[np.float64]:
    """The mel-frequency cepstral coefficients of each frame."""
    frames = np.lib.stride_tricks.sliding_window_view(sound, FRAME)[::STRIDE]
    spectra = np.abs(np.fft.rfft(frames * np.hanning(FRAME + 1)[:-1], POINTS))
    mels = np.log1p(np.fft.rfftfreq(POINTS, 1 / RATE) / 700)
    edges = np.linspace(np.log1p(20 / 700), np.log1p(4000 / 700), BANDS + 2)
    triangles = np.maximum(0, 1 - np.abs(mels[:, None] - edges[1:-1]) / (edges[1] - edges[0]))
    cosines = np.cos(np.outer(np.arange(BANDS) + 0.5, np.arange(COEFFICIENTS)) * np.pi / BANDS)
    return np.asarray(np.log(spectra @ triangles + 1e-6) @ cosines * np.sqrt(2 / BANDS))


if __name__ == "__main__":
    for frame in np.clip(np.rint(cepstrum(one_second(sys.argv[1])) / SCALE) + ZERO_POINT, -128, 127):
        print(" ".join(f"{step:.0f}," for step in frame))
