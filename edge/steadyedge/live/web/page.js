const STATUS_INTERVAL_MS = 400, RETRY_INTERVAL_MS = 500, TIMEOUT_MS = 5000;
const HEALTH_LABELS = { ok: "Healthy", warning: "Degraded", error: "Fault" };
// The keys of `readings` are a released format. Most also serve as their own labels.
const FIELD_LABELS = { "Room for": "Recording time" };
const getElement = (id) => document.getElementById(id);
const sleep = (durationMs) => new Promise((resolve) => setTimeout(resolve, durationMs));

function createElement(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

// Requests are sequential, so a slow link lowers the preview's frame rate and adds no latency.
async function pollEndpoint(path, onResponse, onError) {
  for (;;) {
    let delayMs = RETRY_INTERVAL_MS;
    try {
      if (!document.hidden) {
        const response = await fetch(path, { signal: AbortSignal.timeout(TIMEOUT_MS) });
        if (!response.ok) throw new Error(await response.text());
        delayMs = await onResponse(response);
      }
    } catch {
      onError();
    }
    await sleep(delayMs);
  }
}

async function renderPreview(response) {
  getElement("views").classList.toggle("stale", response.status === 204);
  if (response.status === 204) return RETRY_INTERVAL_MS;
  const viewCount = Number(response.headers.get("X-Views"));
  const image = await createImageBitmap(await response.blob());
  getElement("views").classList.toggle("single", viewCount === 1);
  ["before", "after"].slice(0, viewCount).forEach((id, index) => {
    const canvas = Object.assign(getElement(id), { width: image.width / viewCount, height: image.height });
    canvas.getContext("2d").drawImage(image, -index * canvas.width, 0);
  });
  image.close();
  return 0;
}

function renderHealth(level, text = HEALTH_LABELS[level]) {
  Object.assign(getElement("health"), { textContent: text, className: level });
}

function renderGyroPlot(rows) {
  getElement("gyro").hidden = !rows.length;
  const peakRate = Math.max(5, ...rows.flatMap((row) => row.slice(1).map(Math.abs)));
  const axisLimit = 2 ** Math.ceil(Math.log2(peakRate / 5)) * 5;
  getElement("scale").textContent = `±${axisLimit} °/s, 5 s`;
  document.querySelectorAll("polyline").forEach((line, axis) => {
    line.setAttribute("points", rows.map((row) => `${row[0]},${-row[axis + 1] / axisLimit}`).join(" "));
  });
}

async function renderStatus(response) {
  const { camera, readings, notices, gyro, stats } = await response.json();
  const isRecording = Boolean(stats.log?.is_recording);
  getElement("camera").textContent = camera;
  renderHealth(response.headers.get("X-Health"));
  getElement("faults").replaceChildren(...stats.faults.map((text) => createElement("li", text)));
  getElement("notices").replaceChildren(
    ...notices.reverse().map(({ text, level }) => createElement("li", text, level)),
  );
  if (isRecording) readings.Recording = stats.log.folder;
  getElement("readings").replaceChildren(
    ...Object.entries(readings).map(([key, text]) => {
      const tile = createElement("div", "");
      tile.append(createElement("dt", FIELD_LABELS[key] ?? key), createElement("dd", text));
      return tile;
    }),
  );
  const recordButton = getElement("record");
  Object.assign(recordButton, { textContent: isRecording ? "Stop recording" : "Record", disabled: false });
  recordButton.dataset.action = isRecording ? "stop" : "record";
  getElement("mark").disabled = !isRecording;
  renderGyroPlot(gyro);
  return STATUS_INTERVAL_MS;
}

async function postAction(name) {
  const textInput = name === "mark" ? getElement("marker-text") : { value: "" };
  try {
    const request = { method: "POST", headers: { "X-Steadyedge": "1" }, body: textInput.value };
    const response = await fetch(`do/${name}`, request);
    getElement("action-error").textContent = await response.text();
    if (response.ok) textInput.value = "";
  } catch {
    getElement("action-error").textContent = "The board did not respond.";
  }
}

for (const button of document.querySelectorAll("[data-action]")) {
  button.addEventListener("click", () => postAction(button.dataset.action));
}
pollEndpoint("status", renderStatus, () => renderHealth("error", "No connection"));
pollEndpoint("preview.jpg", renderPreview, () => getElement("views").classList.add("stale"));
