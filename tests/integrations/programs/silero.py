"""Silero VAD looks for speech at both of its rates. It needs PyTorch."""

import numpy as np
import torch
from results import save
from silero_vad import get_speech_timestamps, load_silero_vad
from sounds import RATE, recording

model, whole, spans = load_silero_vad(onnx=True), torch.from_numpy(np.tile(recording(8), 15)), []
for seconds, step in [(3, 1), (120, 1), (33, 2), (61, 1)]:
    spans += get_speech_timestamps(whole[: seconds * RATE : step], model, sampling_rate=RATE // step)
chances = model.audio_forward(whole[: 6 * RATE].reshape(2, -1), RATE)
save(spans=[[span["start"], span["end"]] for span in spans], chances=chances)
