"""Piper speaks sentences of several lengths, without the noise that would make each run differ."""

import numpy as np
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig
from results import save

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
TEXT = """Hello. The kiln is hot. Order four thousand ships on Friday. Clay must dry for a week before it is fired,
or else it cracks. Is the glaze ready? Nobody knows what the colour will be until the door is opened."""

voice = PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", VOICE + end) for end in ["", ".json"]))
sounds = [chunk.audio_float_array for chunk in voice.synthesize(TEXT, SynthesisConfig(noise_scale=0, noise_w_scale=0))]
save(lengths=[len(sound) for sound in sounds], sound=np.concatenate(sounds))
