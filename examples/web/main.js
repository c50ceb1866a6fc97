import { load } from "./digits.js";

const SIDE = 8;
const FULL_INK = 16;
const SEVEN = [
  0, 0, 1, 14, 16, 16, 15, 1,
  0, 0, 11, 14, 8, 13, 11, 0,
  0, 0, 15, 6, 0, 14, 3, 0,
  0, 0, 5, 1, 5, 13, 1, 0,
  0, 0, 0, 13, 16, 16, 9, 0,
  0, 0, 2, 16, 15, 9, 1, 0,
  0, 0, 0, 11, 9, 0, 0, 0,
  0, 0, 3, 16, 2, 0, 0, 0,
];

const [canvas, button, output] = ["canvas", "button", "output"].map((tag) => document.querySelector(tag));
const image = Float32Array.from(SEVEN);
const model = await load();

function show() {
  const pixels = new ImageData(SIDE, SIDE);
  image.forEach((ink, at) => (pixels.data[4 * at + 3] = (255 * ink) / FULL_INK));
  canvas.getContext("2d").putImageData(pixels, 0, 0);

  const { data } = model.run({ image }).probabilities;
  const best = Math.max(...data);
  output.textContent = `This is ${data.indexOf(best)}, with probability ${best.toFixed(3)}`;
}

canvas.onpointerdown = canvas.onpointermove = (event) => {
  if (!event.buttons) return;
  const [x, y] = [event.offsetX, event.offsetY].map((offset) => (SIDE * offset) / canvas.clientWidth - 0.5);
  image.forEach((ink, at) => {
    const distance = Math.hypot((at % SIDE) - x, Math.floor(at / SIDE) - y);
    image[at] = Math.max(ink, FULL_INK * Math.min(1, 1.3 - distance));
  });
  show();
};
button.onclick = () => {
  image.fill(0);
  show();
};
show();
