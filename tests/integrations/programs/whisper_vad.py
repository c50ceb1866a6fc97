"""faster-whisper looks for speech in recordings of several lengths."""

import numpy as np
from faster_whisper.vad import VadOptions, get_speech_timestamps, get_vad_model
from results import save
from sounds import RATE, recording

whole = np.tile(recording(8), 15)
sounds = [whole[: int(seconds * RATE) // 512 * 512] for seconds in [3, 120, 7.5, 61, 33, 90, 14]]
spans = [span for sound in sounds for span in get_speech_timestamps(sound, VadOptions(min_silence_duration_ms=300))]
save(spans=[[span["start"], span["end"]] for span in spans], chances=get_vad_model()(sounds[2]))
