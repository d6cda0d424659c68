const element = (id) => document.getElementById(id);
const position = element("position");
const pictured = Object.keys(replay.frames).map(Number);
let timer = null;

const gauges = replay.variables.map(([name, values]) => {
  const [label, bar, figure] = ["code", "progress", "span"].map((tag) => document.createElement(tag));
  label.textContent = name;
  element("gauges").append(label, bar, figure);
  return { values, bar, figure, low: Math.min(...values), high: Math.max(...values) };
});

function show() {
  const at = Number(position.value), step = replay.steps[at];
  const seconds = replay.period ? `, ${(step * replay.period).toFixed(2)} s` : "";
  element("clock").textContent = `step ${step}${seconds}`;
  for (const { values, bar, figure, low, high } of gauges) {
    bar.value = (values[at] - low) / (high - low) || 0;
    figure.textContent = values[at].toPrecision(3);
  }
  [...element("lamps").children].forEach((lamp, i) => lamp.classList.toggle("holds", replay.truths[at][i]));
  if (pictured.length) {
    element("frame").src = "data:image/webp;base64," + replay.frames[pictured.findLast((s) => s <= step)];
  }
}

function toggle() {
  if (!timer && position.value === position.max) position.value = 0;
  timer = timer ? clearInterval(timer) : setInterval(advance, 30);
  element("play").textContent = timer ? "Pause" : "Play";
}

function advance() {
  position.stepUp();
  show();
  if (position.value === position.max) toggle();
}

position.max = replay.steps.length - 1;
position.addEventListener("input", show);
element("play").addEventListener("click", toggle);
show();
