// Makes strokes look like the model's training data. There, a digit was scaled to the height of a bitmap of 32 by 32,
// with thick lines, and each pixel of the image counts the ink in 4 by 4 of the bitmap's.

const [BITMAP, SIDE] = [32, 8];
const PEN_RADIUS = 3.3;
const WIDEST = 16;
// Most of those digits lean to the right, and the model misreads an upright 4. So it is shown three slants.
const SLANTS = [0, 0.2, 0.4];
// Anything smaller than this part of the square is a dot.
const SMALLEST = 0.05;

function distance([x, y], [fromX, fromY], [toX, toY]) {
  const [across, down] = [toX - fromX, toY - fromY];
  const along = ((x - fromX) * across + (y - fromY) * down) / (across ** 2 + down ** 2 || 1);
  const nearest = Math.max(0, Math.min(1, along));
  return Math.hypot(x - fromX - nearest * across, y - fromY - nearest * down);
}

function imageOf(strokes) {
  const [[centreX, width], [centreY, height]] = [0, 1].map((axis) => {
    const places = strokes.flat().map((point) => point[axis]);
    const [least, greatest] = [Math.min(...places), Math.max(...places)];
    return [(least + greatest) / 2, greatest - least];
  });
  if (height < SMALLEST) return undefined;
  const scaleY = (BITMAP - 1.5 * PEN_RADIUS) / height;
  const scaleX = Math.min(scaleY, WIDEST / width);
  const placed = ([x, y]) => [(x - centreX) * scaleX + BITMAP / 2, (y - centreY) * scaleY + BITMAP / 2];
  const lines = strokes.flatMap((stroke) => stroke.map(placed).map((point, at, all) => [all[at - 1] ?? point, point]));

  const image = new Float32Array(SIDE * SIDE);
  const pixel = (place) => Math.floor((place * SIDE) / BITMAP);
  for (let y = 0.5; y < BITMAP; y++) {
    for (let x = 0.5; x < BITMAP; x++) {
      if (lines.some((line) => distance([x, y], ...line) < PEN_RADIUS)) image[pixel(y) * SIDE + pixel(x)]++;
    }
  }
  return image;
}

// Gives none if there is no digit to read.
export function imagesOf(strokes) {
  const leaning = (slant) => strokes.map((stroke) => stroke.map(([x, y]) => [x - slant * y, y]));
  return SLANTS.map(leaning).map(imageOf).filter(Boolean);
}
