// Digits as a fast hand draws them, with few points, in a square of 100. These are model-labelled.
const arc = (x, y, across, down, from, to) =>
  Array.from({ length: 13 }, (_, step) => {
    const angle = ((from + ((to - from) * step) / 12) * Math.PI) / 180;
    return [x + across * Math.cos(angle), y - down * Math.sin(angle)];
  });
const line = (...numbers) => numbers.flatMap((x, at) => (at % 2 ? [] : [[x, numbers[at + 1]]]));

export const DRAWINGS = [
  [0, [arc(50, 50, 25, 38, 90, 450)]],
  [1, [line(50, 10, 50, 90)]],
  [1, [line(35, 30, 55, 10, 55, 90)]],
  [2, [[...arc(50, 30, 22, 18, 170, -40), ...line(27, 88, 78, 88)]]],
  [3, [[...arc(48, 30, 22, 18, 150, -90), ...arc(48, 68, 24, 20, 90, -150)]]],
  // Open at the top, both upright and slanted, and then closed.
  [4, [line(28, 12, 26, 55, 78, 55), line(66, 12, 66, 90)]],
  [4, [line(42, 10, 22, 60, 80, 60), line(64, 30, 60, 92)]],
  [4, [line(62, 90, 62, 10, 20, 64, 80, 64)]],
  [5, [[...line(74, 12, 34, 12, 30, 46), ...arc(48, 65, 25, 23, 125, -145)]]],
  [6, [[...line(64, 10, 42, 24, 30, 48), ...arc(50, 68, 22, 21, 180, 540)]]],
  [7, [line(24, 14, 76, 14, 44, 90)]],
  [7, [line(24, 14, 74, 14, 46, 90), line(40, 52, 78, 52)]],
  [8, [arc(50, 29, 19, 18, -90, 270), arc(50, 68, 23, 21, 90, 450)]],
  [9, [[...arc(48, 31, 22, 20, 0, 360), ...line(70, 62, 60, 84, 34, 90)]]],
  // Small, and in a corner.
  [3, [[...arc(14, 10, 7, 6, 150, -90), ...arc(14, 22, 8, 6, 90, -150)]]],
];
