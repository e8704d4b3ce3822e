"use strict";
const byId = (id) => document.getElementById(id);
const { fields, histogram, command, colours } = JSON.parse(byId("data").textContent);
const CANVAS_PIXELS = 1100;
const colourOf = (kind) => getComputedStyle(document.body).getPropertyValue(`--${kind}`);

// A cell's kind holds at the run's threshold; at another one its score decides.
function kindOf(kind, score) {
  if (!histogram || score === null || +byId("threshold").value === histogram.start) return kind;
  if (score < histogram.thresholds[byId("threshold").value]) return "rejected";
  return kind === "rejected" ? "found" : kind;
}

async function draw() {
  const field = fields[byId("field").selectedIndex];
  const index = +byId("plane").value;
  const image = new Image();
  image.src = field.planes[index];
  await image.decode();
  if (field !== fields[byId("field").selectedIndex] || index !== +byId("plane").value) return;

  const [height, width] = [1, 2].map((axis) => field.shape[axis] * field.size[axis]);
  const zoom = CANVAS_PIXELS / Math.max(height, width);
  const canvas = Object.assign(byId("picture"), { width: width * zoom, height: height * zoom });
  const pen = canvas.getContext("2d");
  const [dz, dy, dx] = field.size;
  const [across, down] = [field.strides[2] * dx * zoom, field.strides[1] * dy * zoom];
  pen.drawImage(image, 0, 0, image.width * across, image.height * down);
  const plane = index * field.strides[0];
  byId("plane-name").value = `z = ${field.start[0] + plane}`;
  pen.lineWidth = 2;
  let drawn = 0;
  for (const [z, y, x, radius, score, own, label] of byId("marks").checked ? field.cells : []) {
    // Each cell shows on its nearest plane at least.
    const away = Math.max(Math.abs(z - plane) - field.strides[0] / 2, 0) * dz / field.stretch;
    if (away >= 0.8 * radius) continue;
    const [kind, r] = [kindOf(own, score), Math.sqrt(radius ** 2 - away ** 2) * zoom];
    const [u, v] = [(x + 0.5) * dx * zoom, (y + 0.5) * dy * zoom];
    pen.strokeStyle = kind === "found" && Object.hasOwn(colours, label) ? colours[label] : colourOf(kind);
    pen.setLineDash(kind === "rejected" ? [4, 4] : []);
    pen.beginPath();
    if (kind === "missed") pen.rect(u - r, v - r, 2 * r, 2 * r);
    else pen.arc(u, v, r, 0, 2 * Math.PI);
    pen.stroke();
    drawn += kind !== "rejected";
  }
  Object.assign(pen, { strokeStyle: "white", fillStyle: "white", font: "22px sans-serif", textAlign: "center" });
  pen.setLineDash([]);
  for (const { name, lines, place } of byId("marks").checked ? field.regions : []) {
    pen.beginPath();
    for (const line of lines) line.forEach(([x, y], i) => pen[i ? "lineTo" : "moveTo"](x * dx * zoom, y * dy * zoom));
    pen.stroke();
    pen.fillText(name, place[0] * dx * zoom, place[1] * dy * zoom);
  }
  canvas.dataset.shown = `${field.start[0] + plane}:${drawn}`;
}

function chooseField() {
  const planes = fields[byId("field").selectedIndex].planes.length;
  Object.assign(byId("plane"), { max: planes - 1, value: planes >> 1 });
  byId("depth").hidden = planes === 1;
  draw();
}

function chooseThreshold() {
  const bin = +byId("threshold").value;
  const count = `${histogram.counts[bin].toLocaleString("en")} cells`;
  const at = `A threshold of ${histogram.thresholds[bin].toPrecision(3)}`;
  let text = `${at} would count ${count}.`;
  if (bin === histogram.start) text = `${at} counts ${count}. Move the slider to try another.`;
  if (bin < histogram.start) text = `${at} would count about ${count}, judged from the fields shown.`;
  byId("count").value = text;
  const value = +histogram.thresholds[bin].toPrecision(6);
  const lower = `Run jaxcell detect again with --threshold ${value}`;
  byId("command").textContent = bin > histogram.start ? `${command} ${value}` : lower;
  byId("command").hidden = bin === histogram.start;
  document.querySelectorAll("rect").forEach((bar, i) => bar.classList.toggle("under", i < bin));
  if (fields.length) draw();
}

if (fields.length) {
  byId("field").addEventListener("change", chooseField);
  for (const id of ["plane", "marks"]) byId(id).addEventListener("input", draw);
  chooseField();
}
if (histogram) {
  byId("threshold").addEventListener("input", chooseThreshold);
  chooseThreshold();
}
