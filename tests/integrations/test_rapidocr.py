from unittest.mock import patch

import netkiln
import numpy as np
import with_rapidocr
from PIL import Image, ImageDraw, ImageFont

LINES = ("Fired in the kiln", "Order 4721 ships on Friday", "Total: 38.50", "This line is upside down")


def test_the_pipeline_reads_the_same_text(tmp_path):
    picture, path = Image.new("RGB", (640, 320), "white"), str(tmp_path / "picture.png")
    for row, line in enumerate(LINES):
        strip = Image.new("RGB", (640, 80), "white")
        ImageDraw.Draw(strip).text((30, 15), line, "black", ImageFont.load_default(40))
        picture.paste(strip.rotate(180 if "upside" in line else 0), (0, 80 * row))
    picture.save(path)

    with patch.object(netkiln.Session, "run", autospec=True, side_effect=netkiln.Session.run) as run:
        ours = with_rapidocr.read_with_netkiln(path)
    assert len({call.args[0] for call in run.call_args_list}) == 3
    theirs = with_rapidocr.read(path)
    assert ours.txts == theirs.txts
    # The pipeline misreads the last line on either runtime, which makes it the keener test of their agreement.
    assert ours.txts[:3] == LINES[:3] and len(ours.txts) == len(LINES)
    np.testing.assert_allclose(ours.scores, theirs.scores, atol=1e-3)
    np.testing.assert_allclose(ours.boxes, theirs.boxes, atol=1)
