// The page's state. Gradio runs this as a function of `element`, `props`, `server`, `trigger` and `upload`.
//
// Only the user changes `requested`. A response replaces it only if it answers the latest change, so an older
// response can never revert an upload. The fields are those of `Selection` in selection.py.

const POLL_MILLISECONDS = 400;
const CONNECTION_MESSAGE = "The server cannot be reached. Try again in a moment.";
const THRESHOLD_INPUT = "#threshold input[type=number]";
const IMAGE_DEFAULTS = { class_name: "", box_text: "", mask: "", clip_name: "" };

const select = (selector) => document.querySelector(selector);

let displayed = { ...props.initial_view.selection };
let requested = displayed;
let threshold = props.initial_view.threshold; // in effect for `displayed`
let formSelection = displayed; // whose texts the Compare tab's form shows
let hasResult = true;
let isRequestRunning = false;
let pollTimer;
let pendingUpdates; // by element ID, until Gradio takes them
let latestImageChoice; // identifies the last upload or example, since uploads can finish in any order
let modelBeforeFeature;
let batchFiles = [];
let firstCorner; // of a ground-truth box

function showMessage(text) {
  select("#notice span").textContent = text;
  select("#notice").hidden = !text;
}

function showPreview(url) {
  Object.assign(element.querySelector("img"), { src: url, hidden: !url });
}

function updateComponents(updates) {
  if (!pendingUpdates) queueMicrotask(() => trigger("refresh"));
  pendingUpdates ??= {};
  for (const [id, properties] of Object.entries(updates)) pendingUpdates[id] = { ...pendingUpdates[id], ...properties };
}

function takeUpdates(ids) {
  const updates = ids.map((id) => ({ __type__: "update", ...pendingUpdates?.[id] }));
  pendingUpdates = undefined;
  return updates;
}

function changeSelection(changes) {
  requested = { ...requested, ...changes };
  firstCorner = undefined;
  showMessage("");
  requestView();
}

async function requestView() {
  if (isRequestRunning) return;
  clearTimeout(pollTimer);
  const sent = requested;
  const needsInference = ["image", "model", "class_name"].some((name) => sent[name] !== displayed[name]);
  isRequestRunning = true;
  select("#status").textContent = sent.model === displayed.model ? "Working…" : `Loading the model ${sent.model}…`;
  document.body.classList.toggle("is-busy", needsInference);
  const response = await server.update_view({ requested: sent, displayed, has_result: hasResult }).catch(() => null);
  isRequestRunning = false;
  document.body.classList.remove("is-busy");
  const isLatest = sent === requested;
  if (sent.image === requested.image && sent.model === requested.model) applyResponse(response, isLatest);
  if (!isLatest) requestView();
}

function applyResponse(response, isLatest) {
  const message = response?.message ?? CONNECTION_MESSAGE;
  if (message) showMessage(message);
  if (response?.selection) {
    ({ selection: displayed, has_result: hasResult } = response);
    if ("preview" in response) showPreview(response.preview);
    updateComponents(response.updates);
    threshold = response.threshold ?? threshold;
  }
  if (!isLatest) return;
  requested = { ...displayed, is_comparing: requested.is_comparing };
  updateControls();
  if (response?.is_incomplete) pollTimer = setTimeout(requestView, POLL_MILLISECONDS);
}

function updateControls() {
  const updates = { model: { value: displayed.model } };
  const isTyping = document.activeElement === select(THRESHOLD_INPUT);
  if (!isTyping || displayed.threshold === null) updates.threshold = { value: threshold };
  for (const [id, name] of [["box-text", "box_text"], ["clip-name", "clip_name"]]) {
    const isOutdated = formSelection[name] !== displayed[name] || formSelection.image !== displayed.image;
    if (isOutdated) updates[id] = { value: displayed[name] };
  }
  formSelection = displayed;
  updateComponents(updates);
}

const isTooLarge = (file) => file.size > props.max_file_megabytes * 2 ** 20;

// Resolves to the file's path on the server, or to undefined after a message.
async function uploadFile(file) {
  if (isTooLarge(file)) {
    return showMessage(`${file.name} is larger than ${props.max_file_megabytes} MB: use wsoldeploy localize for it.`);
  }
  return upload(file).then(({ path }) => path, () => showMessage(`${file.name} could not be uploaded. Try again.`));
}

async function openImage(file) {
  const choice = (latestImageChoice = Symbol());
  const path = await uploadFile(file);
  if (path && choice === latestImageChoice) changeSelection({ ...IMAGE_DEFAULTS, image: path });
}

async function openMask(file) {
  const { image } = requested;
  const path = await uploadFile(file);
  if (path && image === requested.image) changeSelection({ mask: path });
}

function openExample({ example, model, className }) {
  latestImageChoice = Symbol();
  // The model of a featured example does not carry over to the other examples, which it may not suit.
  if (model) modelBeforeFeature ??= requested.model;
  const nextModel = model ?? modelBeforeFeature ?? requested.model;
  const modelChanges = nextModel === requested.model ? {} : { model: nextModel, threshold: null };
  changeSelection({ ...IMAGE_DEFAULTS, image: example, class_name: className ?? "", ...modelChanges });
}

function chooseBatch(files) {
  batchFiles = files;
  const names = files.map((file) => file.name + (isTooLarge(file) ? " (too large)" : ""));
  select("#files output").textContent = `${files.length} chosen: ${names.join(", ")}`;
}

// The files are uploaded on each run, so they cannot expire while they are listed.
async function uploadBatch() {
  showMessage("");
  const { model } = requested;
  const isSkipped = (file) => isTooLarge(file) || batchFiles.length > props.max_file_count;
  const uploadEntry = async (file) => {
    const path = isSkipped(file) ? null : ((await uploadFile(file)) ?? "");
    return { name: file.name, path };
  };
  return JSON.stringify({ model, files: await Promise.all(batchFiles.map(uploadEntry)) });
}

async function downloadFile(path) {
  const { root, api_prefix: prefix } = window.gradio_config;
  const response = await fetch(`${root}${prefix}/file=${encodeURIComponent(path)}`).catch(() => null);
  if (!response) return showMessage(CONNECTION_MESSAGE);
  if (!response.ok) return showMessage("The file is no longer on the server, so create it again.");
  const href = URL.createObjectURL(await response.blob());
  Object.assign(document.createElement("a"), { href, download: path.split(/[\\/]/).pop() }).click();
  setTimeout(URL.revokeObjectURL, 60_000, href);
}

async function downloadResult(fileType) {
  const response = await server.create_download({ displayed, file_type: fileType }).catch(() => null);
  if (response?.path) downloadFile(response.path);
  else showMessage(response?.message ?? CONNECTION_MESSAGE);
}

function selectCorner(canvas, event) {
  const point = new DOMPoint(event.clientX, event.clientY).matrixTransform(canvas.getScreenCTM().inverse());
  const { width, height } = canvas.viewBox.baseVal;
  const clamp = (value, side) => Math.round(Math.min(Math.max(value, 0), side));
  const [x, y] = [clamp(point.x, width), clamp(point.y, height)];
  if (!firstCorner) {
    firstCorner = [x, y];
    canvas.style.cssText = `--corner-x: ${x}px; --corner-y: ${y}px; --corner-opacity: 1`;
    return;
  }
  const [x0, y0] = firstCorner;
  canvas.style.cssText = "";
  changeSelection({ box_text: [Math.min(x0, x), Math.min(y0, y), Math.max(x0, x), Math.max(y0, y)].join(", ") });
}

const CLICK_HANDLERS = {
  "[data-example]": (target) => openExample(target.dataset),
  "[data-class]": ({ dataset }) => changeSelection({ class_name: dataset.class }),
  "[data-click]": ({ dataset }) => select(dataset.click).click(),
  "[data-download]": ({ dataset }) => downloadFile(dataset.download),
  "[data-zoom]": (target) => (document.fullscreenElement ? document.exitFullscreen() : target.requestFullscreen?.()),
  "#canvas svg[role=img]": selectCorner,
  "#notice button": () => showMessage(""),
};
const FILE_HANDLERS = {
  "#files": chooseBatch,
  "#truth-mask": ([file]) => openMask(file),
  "body": ([file]) => openImage(file),
};

function routeEvent(handlers, event, getArgument) {
  const selector = Object.keys(handlers).find((candidate) => event.target.closest?.(candidate));
  if (selector) handlers[selector](getArgument(event.target.closest(selector)), event);
}

function receiveFiles(event, files) {
  if (!files?.length) return;
  event.preventDefault();
  routeEvent(FILE_HANDLERS, event, () => [...files]);
}

document.addEventListener("click", (event) => routeEvent(CLICK_HANDLERS, event, (target) => target));
document.addEventListener("change", (event) => {
  if (event.target.type !== "file") return;
  receiveFiles(event, event.target.files);
  event.target.value = ""; // so that the same file can be chosen again
});
document.addEventListener("focusout", ({ target }) => {
  // Gradio clamps an invalid number without an input event, so the slider would differ from the result.
  if (target.matches(THRESHOLD_INPUT)) updateComponents({ threshold: { value: requested.threshold ?? threshold } });
});
document.addEventListener("paste", (event) => receiveFiles(event, event.clipboardData.files));
document.addEventListener("drop", (event) => receiveFiles(event, event.dataTransfer.files));
document.addEventListener("dragover", (event) => event.preventDefault());

window.demo = {
  takeUpdates,
  uploadBatch,
  downloadResult,
  selectModel(model) {
    if (!model || model === requested.model) return;
    modelBeforeFeature = undefined;
    changeSelection({ model, class_name: "", threshold: null });
  },
  selectClass(name) {
    if (!name) return;
    updateComponents({ class: { value: null } }); // the next search starts from an empty field
    changeSelection({ class_name: name });
  },
  selectThreshold(value) {
    if (typeof value === "number" && value >= 0 && value <= 1) changeSelection({ threshold: value });
    else showMessage("The threshold must be a number from 0 to 1.");
  },
  resetThreshold: () => changeSelection({ threshold: null }),
  selectTab(title) {
    if ((title === "Compare") !== requested.is_comparing) changeSelection({ is_comparing: title === "Compare" });
  },
  compareAgain: (boxText, clipName) => changeSelection({ box_text: boxText ?? "", clip_name: clipName ?? "" }),
};
showPreview(props.initial_view.preview);
