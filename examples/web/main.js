import { load } from "./digits.js";
import { imagesOf } from "./ink.js";

// As a part of the square's side.
const PEN_WIDTH = 0.05;

const [canvas, button, output, list] = ["canvas", "button", "output", "ol"].map((tag) => document.querySelector(tag));
const bars = Array.from("0123456789", (digit) => Object.assign(document.createElement("li"), { textContent: digit }));
list.append(...bars);
const model = await load();

// Each stroke is a list of points, from [0, 0] to [1, 1].
const strokes = [];
let pointer;

function paint() {
  const pen = canvas.getContext("2d");
  pen.setTransform(canvas.width, 0, 0, canvas.height, 0, 0);
  pen.clearRect(0, 0, 1, 1);
  Object.assign(pen, { lineWidth: PEN_WIDTH, lineCap: "round", lineJoin: "round" });
  pen.strokeStyle = getComputedStyle(canvas).color;
  pen.beginPath();
  for (const stroke of strokes) {
    pen.moveTo(...stroke[0]);
    stroke.forEach((point) => pen.lineTo(...point));
  }
  pen.stroke();
}

function show() {
  paint();
  const readings = imagesOf(strokes).map((image) => model.run({ image }).probabilities.data);
  const chances = bars.map((_, digit) => readings.reduce((sum, reading) => sum + reading[digit] / readings.length, 0));
  bars.forEach((bar, digit) => bar.style.setProperty("--chance", chances[digit]));
  const best = Math.max(...chances);
  output.textContent = best ? `This is ${chances.indexOf(best)} (${Math.floor(100 * best)}%)` : "There is no digit yet";
}

function extend(event) {
  const { left, top, width, height } = canvas.getBoundingClientRect();
  // A fast stroke has more points than events.
  const moves = event.getCoalescedEvents?.() ?? [];
  for (const { clientX, clientY } of moves.length ? moves : [event]) {
    strokes.at(-1).push([(clientX - left) / width, (clientY - top) / height]);
  }
  show();
}

canvas.onpointerdown = (event) => {
  if (event.button !== 0 || pointer !== undefined) return;
  pointer = event.pointerId;
  strokes.push([]);
  extend(event);
};
// A stroke may leave the square and come back.
onpointermove = (event) => void (event.pointerId === pointer && extend(event));
onpointerup = onpointercancel = (event) => void (event.pointerId === pointer && (pointer = undefined));
button.onclick = () => {
  [strokes.length, pointer] = [0, undefined];
  show();
};
show();
