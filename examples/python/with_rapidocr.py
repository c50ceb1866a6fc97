"""Reads the text in a picture with RapidOCR's own pipeline, on Netkiln's sessions.

pip install rapidocr onnxruntime
python with_rapidocr.py picture.png
"""

import sys
from pathlib import Path
from typing import Any
from unittest.mock import patch

import netkiln
import rapidocr

# The detector, the recognizer and the classifier of direction, which come with the package.
FOLDER = Path(rapidocr.__file__).parent / "models"
MODELS = {f"{part}.model_path": str(next(FOLDER.glob(f"*_{part.lower()}_*.onnx"))) for part in ["Det", "Rec", "Cls"]}


def read(picture: str) -> Any:
    return rapidocr.RapidOCR(params=MODELS)(picture)


def read_with_netkiln(picture: str) -> Any:
    # In a program of your own, this is the one line that you would edit.
    with patch("rapidocr.inference_engine.onnxruntime.main.InferenceSession", lambda path, **_: netkiln.load(path)):
        return read(picture)


if __name__ == "__main__":
    print(*read_with_netkiln(sys.argv[1]).txts, sep="\n")
