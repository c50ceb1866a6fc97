"""RapidOCR reads pictures of several sizes, with the three models that come with it."""

from pathlib import Path

import numpy as np
import rapidocr
from PIL import Image, ImageDraw, ImageFont
from results import save

LINES = ("Fired in the kiln", "Order 4721 ships on Friday", "Total: 38.50", "This line is upside down")
FOLDER = Path(rapidocr.__file__).parent / "models"

models = {f"{part}.model_path": str(next(FOLDER.glob(f"*_{part.lower()}_*.onnx"))) for part in ["Det", "Rec", "Cls"]}
read, found = rapidocr.RapidOCR(params=models), []
for width, count in [(640, 4), (700, 3), (560, 4), (600, 2)]:
    picture = Image.new("RGB", (width, 480), "white")
    for row, line in enumerate(LINES[:count]):
        strip = Image.new("RGB", (width, 80), "white")
        ImageDraw.Draw(strip).text((30, 15), line, "black", ImageFont.load_default(40))
        picture.paste(strip.rotate(180 if "upside" in line else 0), (0, 80 * row))
    found.append(read(np.array(picture)))
save(**{name: np.concatenate([getattr(each, name) for each in found]) for name in ["txts", "scores", "boxes"]})
