// Names and values reach the page only as text nodes and attribute values, never as markup.

const PAGE_ROWS = 50;
const PLOT = { left: 80, right: 890, top: 12, bottom: 212 };

const $ = (selector) => document.querySelector(selector);
const whole = (number) => number.toLocaleString("en");
const rounded = (number) => String(Number(number.toPrecision(3)));
const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;

let model; // the answer of GET /model
let results; // the answer of POST /score on show
let listed = []; // the rows of `results` in the table, in its order
let latest = 0; // numbers the requests, so that a slow answer cannot replace a newer one

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS($("#plot").namespaceURI, tag), attributes, children);

async function ask(path, { headers = {}, ...options } = {}) {
  if ($("#token").value) headers.Authorization = `Bearer ${$("#token").value.trim()}`;
  const reply = await fetch(path, { headers, ...options }).catch(() => {
    throw new Error("The server did not answer.");
  });
  $("#unlock").hidden = reply.status !== 401;
  if (reply.status >= 500) throw new Error("The server failed. Its log says why.");
  const answer = await reply.json();
  if (!reply.ok) throw new Error(answer.detail);
  return answer;
}

async function loadModel() {
  $("#error").textContent = "";
  try {
    model = await ask("model");
  } catch (error) {
    // Being asked for the token the first time is no error.
    if ($("#unlock").hidden || $("#token").value) $("#error").textContent = error.message;
    return;
  }
  const rate = model.false_alarm_rate ? `, calibrated to ${rounded(100 * model.false_alarm_rate)}% false alarms` : "";
  $("#about").textContent = `${model.estimator} on ${counted(model.columns.length, "column")}${rate}`;
  $("#limits").textContent = `Up to ${model.max_body_bytes / 2 ** 20} MiB and ${whole(model.max_rows)} rows.`;
  $("#fields").replaceChildren(...model.columns.map(field));
  $("#inputs").hidden = false;
}

function field(name, index) {
  const known = Object.hasOwn(model.categories, name) ? model.categories[name] : [];
  const choices = html("datalist", { id: `choices-${index}` }, ...known.map((value) => html("option", { value })));
  return html("label", {}, html("span", {}, name), html("input", { list: choices.id, autocomplete: "off" }), choices);
}

async function score(body, type, source) {
  const request = ++latest;
  $("#error").textContent = "";
  $("#summary").textContent = "Scoring…";
  $("#results").hidden = true;
  try {
    if (body.size > model.max_body_bytes) throw new Error(`${source} is too large. ${$("#limits").textContent}`);
    const answer = await ask("score?explain=true", { method: "POST", headers: { "Content-Type": type }, body });
    if (request === latest) show(answer, source);
  } catch (error) {
    if (request !== latest) return;
    $("#summary").textContent = "";
    $("#error").textContent = error.message;
  }
}

function show(answer, source) {
  results = answer;
  const size = Object.values(results)[0].length;
  const several = Boolean(results.outlier) && size > 1;
  $("#summary").textContent = `${source}: ${summary(size)}`;
  $("#plot").toggleAttribute("hidden", !several);
  $("#filter").hidden = !several;
  $("#only-outliers").checked = several && results.outlier.includes(1);
  if (several) plot(results.score, results.outlier);
  list();
  $("#results").hidden = false;
}

function summary(size) {
  if (!results.outlier) return `${counted(size, "row")} scored`;
  if (size === 1) return verdict(0);
  const flagged = results.outlier.filter(Boolean).length;
  return `${whole(flagged)} of ${whole(size)} rows flagged (${rounded((100 * flagged) / size)}%)`;
}

const verdict = (row) => (results.outlier[row] ? "outlier" : "normal");

function list() {
  listed = [...Object.values(results)[0].keys()];
  if ($("#only-outliers").checked) {
    listed = listed.filter((row) => results.outlier[row]).sort((a, b) => results.score[a] - results.score[b]);
  }
  turnTo(0);
}

function turnTo(first) {
  const keys = Object.keys(results);
  const rows = listed.slice(first, first + PAGE_ROWS);
  const text = (key, row) =>
    key === "outlier" ? verdict(row) : key === "score" ? rounded(results.score[row]) : String(results[key][row]);
  const line = (row) =>
    html(
      "tr",
      { class: results.outlier ? verdict(row) : "" },
      ...[whole(row + 1), ...keys.map((key) => text(key, row))].map((cell) => html("td", {}, cell)),
    );
  const titles = ["row", ...keys].map((key) => html("th", {}, key === "outlier" ? "verdict" : key));
  $("thead").replaceChildren(html("tr", {}, ...titles));
  $("tbody").replaceChildren(...rows.map(line));
  $("#pager").hidden = listed.length <= PAGE_ROWS;
  $("#position").textContent = `${whole(first + 1)} to ${whole(first + rows.length)} of ${whole(listed.length)}`;
  $("#previous").disabled = first === 0;
  $("#next").disabled = first + PAGE_ROWS >= listed.length;
  $("#previous").onclick = () => turnTo(first - PAGE_ROWS);
  $("#next").onclick = () => turnTo(first + PAGE_ROWS);
}

function plot(scores, outliers) {
  const low = scores.reduce((a, b) => Math.min(a, b), 0);
  const high = scores.reduce((a, b) => Math.max(a, b), 0);
  // Beyond the size of the normal scores the axis is logarithmic, so that one far row cannot flatten the rest.
  const squeeze = (value) => Math.asinh(value / (high || -low || 1));
  const span = squeeze(high) - squeeze(low) || 1;
  const x = (row) => Math.round(PLOT.left + ((PLOT.right - PLOT.left) * row) / (scores.length - 1));
  const y = (value) => Math.round(PLOT.top + ((PLOT.bottom - PLOT.top) * (squeeze(high) - squeeze(value))) / span);
  // Rows that fall on one pixel share a dot.
  const dots = [new Set(), new Set()];
  scores.forEach((value, row) => dots[outliers[row]].add(`M${x(row)} ${y(value)}h0`));
  const label = (text, left, top, anchor) => svg("text", { x: left, y: top + 4, "text-anchor": anchor }, text);
  const place = (row) => results.time?.[row] ?? `row ${whole(row + 1)}`;
  const ticks = [0, ...[low, high].filter((value) => Math.abs(y(value) - y(0)) > 14)];
  $("#plot").replaceChildren(
    svg("path", { class: "normal", d: [...dots[0]].join("") }),
    svg("path", { class: "outlier", d: [...dots[1]].join("") }),
    svg("path", { class: "threshold", d: `M${PLOT.left} ${y(0)}H${PLOT.right}` }),
    ...ticks.map((value) => label(value ? rounded(value) : "threshold", PLOT.left - 10, y(value), "end")),
    label(place(0), PLOT.left, PLOT.bottom + 18, "start"),
    label(place(scores.length - 1), PLOT.right, PLOT.bottom + 18, "end"),
  );
}

function scoreFile(file) {
  if (file && model) score(file, "text/csv", file.name);
}

$("#unlock").onsubmit = (event) => {
  event.preventDefault();
  loadModel();
};
$("#row").onsubmit = (event) => {
  event.preventDefault();
  const cells = [...$("#fields").querySelectorAll("input")].map((input, i) => [model.columns[i], input.value || null]);
  score(JSON.stringify({ rows: [Object.fromEntries(cells)] }), "application/json", "This row");
};
$("#file").onchange = ({ target }) => {
  scoreFile(target.files[0]);
  target.value = ""; // or choosing the same file again would do nothing
};
$("#only-outliers").onchange = list;
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  scoreFile(event.dataTransfer.files[0]);
};
loadModel();
