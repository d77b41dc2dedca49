const POLL_PERIOD_MS = 100;
const POLL_TIMEOUT_MS = 700;
const STOP_TIMEOUT_MS = 3000;
const PLOT_DURATION_S = 10;
const MIN_CONTOUR_EXTENT_MM = 40;
const SCALE_BAR_MM = 10;
// The height that a plot reserves for one line of labels.
const LABEL_HEIGHT_PX = 16;
const SERIES_COLOURS = ["#58a6ff", "#f0883e", "#56d364"];
const LABEL_COLOUR = "#9da7b3";
const AXIS_COLOUR = "#30363d";
const UNKNOWN_STATE = { diagnosis: { state: "unknown", cause: "", next_step: "" }, stale: true, problems: [] };

// The error of the last stop, until a later stop succeeds or the arm is reported at rest.
let stopFailure = null;

function getElement(id) {
  return document.getElementById(id);
}

function formatValue(value, unit = "", digits = 2) {
  if (value == null) return "–";
  return typeof value === "string" ? value : `${value.toFixed(digits)}${unit}`;
}

// Clear the canvas, and return its context and its size in CSS pixels. If it has no data, show the placeholder.
function resetCanvas(id, hasData, placeholder) {
  const canvas = getElement(id);
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = "11px system-ui, sans-serif";
  context.fillStyle = LABEL_COLOUR;
  context.textAlign = "center";
  context.lineWidth = 1.5;
  if (!hasData) context.fillText(placeholder, width / 2, height / 2);
  return { context, width, height };
}

function drawPolyline(context, points, colour) {
  context.beginPath();
  points.forEach(([x, y]) => context.lineTo(x, y));
  context.strokeStyle = colour;
  context.stroke();
}

// Plot sample[id][key] against time, for each of the keys. The y axis spans at least ±minLimit.
function drawTimeSeries(id, history, { keys, unit, minLimit, placeholder }) {
  const legend = getElement(`${id}-key`);
  legend.replaceChildren();
  const samples = history.filter((sample) => sample[id]);
  const { context, width, height } = resetCanvas(id, samples.length > 0, placeholder);
  if (!samples.length) return;
  const latestTime = history.at(-1).time;
  const zeroY = height / 2 + 6;
  const limit = Math.max(minLimit, ...samples.flatMap((sample) => keys.map((key) => Math.abs(sample[id][key]))));
  drawPolyline(context, [[0, zeroY], [width, zeroY]], AXIS_COLOUR);
  context.textAlign = "left";
  context.fillText(`±${limit.toPrecision(2)} ${unit}`, 0, 10);
  keys.forEach((key, index) => {
    const points = samples.map((sample) => [
      width * (1 - (latestTime - sample.time) / PLOT_DURATION_S),
      zeroY - (sample[id][key] / limit) * (zeroY - LABEL_HEIGHT_PX),
    ]);
    drawPolyline(context, points, SERIES_COLOURS[index]);
    const swatch = document.createElement("i");
    swatch.style.background = SERIES_COLOURS[index];
    const entry = document.createElement("span");
    entry.append(swatch, `${key[0].toUpperCase()} ${formatValue(samples.at(-1)[id][key])}`);
    legend.append(entry);
  });
}

// labelOffset positions each label within its bar: 0.5 is the centre, and 1 the right edge.
function drawBars(id, values, { labels, isSigned, labelOffset, formatLimit, placeholder }) {
  const { context, width, height } = resetCanvas(id, values.length > 0, placeholder);
  if (!values.length) return;
  const barPitch = width / values.length;
  const plotHeight = height - LABEL_HEIGHT_PX;
  const zeroY = isSigned ? plotHeight / 2 : plotHeight;
  const limit = Math.max(...values.map(Math.abs), 1);
  const labelStride = Math.ceil((context.measureText(labels.at(-1)).width + 5) / barPitch);
  values.forEach((value, index) => {
    // A value of zero is drawn as a hairline.
    const barHeight = (value / limit) * (zeroY - LABEL_HEIGHT_PX) || 0.5;
    context.fillStyle = SERIES_COLOURS[0];
    context.fillRect(index * barPitch + 2, zeroY, Math.max(barPitch - 4, 1), -barHeight);
    context.fillStyle = LABEL_COLOUR;
    if (index % labelStride === 0) context.fillText(labels[index] ?? "", (index + labelOffset) * barPitch, height - 3);
  });
  context.textAlign = "left";
  context.fillText(formatLimit(limit), 0, 10);
}

// Draw the measured edge, whose points are [x, y] in mm, and the tip at the robot's pose.
function drawContour(points, robot) {
  const { context, width, height } = resetCanvas("contour", points.length > 0, "no edge has been followed yet");
  if (!points.length) return;
  const tip = robot && [robot.x_mm, robot.y_mm];
  const visiblePoints = tip ? [...points, tip] : points;
  const xs = visiblePoints.map(([x]) => x);
  const ys = visiblePoints.map(([, y]) => y);
  const [minX, maxX] = [Math.min(...xs), Math.max(...xs)];
  const [minY, maxY] = [Math.min(...ys), Math.max(...ys)];
  const pxPerMm = Math.min(
    (width - 20) / Math.max(maxX - minX, MIN_CONTOUR_EXTENT_MM),
    (height - 34) / Math.max(maxY - minY, MIN_CONTOUR_EXTENT_MM),
  );
  const toCanvas = ([x, y]) => [
    width / 2 + (x - (minX + maxX) / 2) * pxPerMm,
    height / 2 - 7 - (y - (minY + maxY) / 2) * pxPerMm,
  ];
  drawPolyline(context, points.map(toCanvas), SERIES_COLOURS[0]);
  const scaleBarPx = SCALE_BAR_MM * pxPerMm;
  drawPolyline(context, [[0, height - 4], [scaleBarPx, height - 4]], LABEL_COLOUR);
  context.fillText(`${SCALE_BAR_MM} mm`, scaleBarPx + 22, height - 1);
  if (tip) {
    const [x, y] = toCanvas(tip);
    context.fillStyle = SERIES_COLOURS[1];
    context.fillRect(x - 3, y - 3, 6, 6);
  }
}

function fillTable(id, valuesByName) {
  const table = getElement(id);
  table.replaceChildren();
  for (const [name, value] of Object.entries(valuesByName)) {
    const row = table.insertRow();
    row.insertCell().textContent = name;
    row.insertCell().textContent = value;
  }
}

// Rewriting an unchanged alert would make a screen reader repeat it, and would clear a selection in it.
function setText(id, text) {
  const element = getElement(id);
  if (element.textContent !== text) element.textContent = text;
}

function formatWarning(state, monitorError) {
  if (monitorError) return "No data: the monitor does not answer.";
  if (state.stale) return state.age_s == null ? "No data." : `No data for ${state.age_s.toFixed(0)} s.`;
  return state.frames_stale ? "The camera gives no new frames." : "";
}

function showStatus(state, monitorError) {
  const { diagnosis } = state;
  setText("warning", formatWarning(state, monitorError));
  document.body.classList.toggle("stale", state.stale);
  document.body.classList.toggle("frozen", state.frames_stale && !state.stale);
  document.body.classList.toggle("fault", Boolean(diagnosis.fault_code));
  setText("state", diagnosis.state);
  setText("fault-code", diagnosis.fault_code ?? "");
  setText("cause", diagnosis.cause);
  setText("next-step", diagnosis.next_step);
  const stopError = stopFailure && `The stop failed: ${stopFailure.message}`;
  const errors = [stopError, monitorError, state.connection_error, ...state.problems].filter(Boolean);
  const list = getElement("problems");
  if (list.textContent !== errors.join("")) {
    list.replaceChildren(...errors.map((textContent) => Object.assign(document.createElement("li"), { textContent })));
  }
  showStopResult(state.stopped_at);
}

function showStopResult(stoppedAt) {
  const confirmation = stoppedAt ? `The daemon accepted a stop at ${stoppedAt}.` : "";
  setText("stop-result", stopFailure ? "The stop did NOT get through. Use the emergency stop." : confirmation);
  getElement("stop-result").classList.toggle("accepted", !stopFailure);
}

function showMeasurements(state) {
  const tick = state.tick ?? {};
  const { robot, pins, contact } = tick;
  for (const name of ["camera", "depth_mm", "saliency"]) {
    if (state.images[name]) getElement(name).src = `data:image/png;base64,${state.images[name]}`;
    else getElement(name).removeAttribute("src");
  }
  fillTable("touch", {
    "Edge y": formatValue(tick.y_mm, " mm"),
    "Edge Rz": formatValue(tick.rz_deg, "°", 1),
    Confidence: formatValue(tick.confidence && 100 * tick.confidence, "%", 0),
    Indentation: formatValue(tick.indentation_mm, " mm"),
    "Raw indentation": formatValue(tick.pressed_mm, " mm"),
    ...(pins && { "What (the model's label)": formatValue(pins.what, "", 1), Where: formatValue(pins.where, " mm") }),
    ...(contact && { "Force, by image": formatValue(contact.f_z_n, " N") }),
  });
  fillTable("arm", {
    x: formatValue(robot?.x_mm, " mm"),
    y: formatValue(robot?.y_mm, " mm"),
    z: formatValue(robot?.z_mm, " mm"),
    Yaw: formatValue(robot?.r_deg, "°", 1),
    Followed: formatValue(tick.travelled_mm, " mm", 0),
    Missed: formatValue(tick.missed, " ticks", 0),
  });
  drawContour(state.contour, robot);
  drawTimeSeries("pid", state.history, { keys: ["p", "i", "d"], unit: "mm/s", minLimit: 1, placeholder: "no data" });
  drawTimeSeries("force", state.history, {
    keys: ["x_n", "y_n", "z_n"],
    unit: "N",
    minLimit: 0.1,
    placeholder: "no force sensor",
  });
  const components = pins?.components ?? [];
  drawBars("components", components, {
    labels: components.map((_, index) => index + 1),
    isSigned: true,
    labelOffset: 0.5,
    formatLimit: (limit) => `±${limit.toFixed(1)} px`,
    placeholder: "no PCA model",
  });
  drawBars("latency", state.latency.counts, {
    labels: state.latency.bins_ms,
    isSigned: false,
    labelOffset: 1,
    formatLimit: (limit) => `tallest bar: ${limit} ticks`,
    placeholder: "no data",
  });
}

// The page's query string carries the token.
async function sendRequest(path, method, timeoutMs) {
  const response = await fetch(path + location.search, { method, signal: AbortSignal.timeout(timeoutMs) });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

async function pollState() {
  const earlierFailure = stopFailure;
  try {
    const response = await sendRequest("/state", "GET", POLL_TIMEOUT_MS);
    const state = await response.json();
    // Only a state that was requested after the failure can show that the arm is at rest.
    if (state.at_rest && stopFailure === earlierFailure) stopFailure = null;
    showStatus(state);
    showMeasurements(state);
  } catch (error) {
    showStatus(UNKNOWN_STATE, `Is \`thigmo monitor\` still running? (${error.message})`);
  }
  setTimeout(pollState, POLL_PERIOD_MS);
}

async function stopArm() {
  try {
    await sendRequest("/stop", "POST", STOP_TIMEOUT_MS);
    stopFailure = null;
  } catch (error) {
    stopFailure = error;
    showStopResult(null);
  }
}

getElement("stop").onclick = stopArm;
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !event.repeat) stopArm();
});
pollState();
