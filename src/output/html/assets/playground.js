// The server's page: streams a completion, and shows a selected token's alternatives and MLP activations.

const CHART_ROW_COUNT = 10;
const NEURONS_PER_LAYER = 5;

const createNumberInput = (attributes) => html("input", { type: "number", min: 0, ...attributes });
const promptInput = html("textarea", { id: "prompt", rows: 3 }, "The Eiffel Tower is in the city of");
const keyInput = html("input", { id: "key", type: "password", autocomplete: "off", change: showParameters });
// Each id is the name of a request field.
const samplingInputs = {
  "Max tokens": createNumberInput({ id: "max_tokens", value: Math.min(64, data.context_length >> 2), required: "" }),
  Temperature: createNumberInput({ id: "temperature", value: 0.8, step: "any", required: "" }),
  "Top-k": createNumberInput({ id: "top_k", value: 50, required: "" }),
  "Top-p": createNumberInput({ id: "top_p", value: 1, step: "any", required: "" }),
  Seed: createNumberInput({ id: "seed", max: Number.MAX_SAFE_INTEGER, placeholder: "random" }),
};
const generateButton = html("button", { id: "generate", type: "submit" }, "Generate");
const stopButton = html("button", { id: "stop", type: "button", disabled: "", click: stopGeneration }, "Stop");
const statusLine = html("span", { id: "status", class: "note", role: "status" }, "Ctrl+Enter generates; Esc stops.");
const outputPanel = html("div", { id: "output" });
const tokenPanel = html("div", { id: "token" });
const parameterPanel = html("div", { id: "parameters" });
const controllers = new Map(); // The AbortController of each panel's latest request.

/** POSTs `body` as JSON, or GETs without one. Throws the server's message for an error status. */
async function sendRequest(path, signal, body) {
  const headers = new Headers(data.requires_key ? { Authorization: `Bearer ${keyInput.value}` } : {});
  if (body) headers.set("Content-Type", "application/json");
  const response = await fetch(path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal });
  if (response.ok) return response;
  const reply = await response.json().catch(() => null);
  throw new Error(reply?.error?.message ?? `HTTP status ${response.status}`);
}

async function fetchJson(path, signal, body) {
  const reply = await (await sendRequest(path, signal, body)).json();
  signal.throwIfAborted();
  return reply;
}

/** Yields the JSON of each server-sent event before `[DONE]`. */
async function* fetchEvents(path, signal, body) {
  const reader = (await sendRequest(path, signal, body)).body.pipeThrough(new TextDecoderStream()).getReader();
  let incompleteLine = "";
  for (let result = await reader.read(); !result.done; result = await reader.read()) {
    const lines = (incompleteLine + result.value).split("\n");
    incompleteLine = lines.pop();
    for (const line of lines) {
      signal.throwIfAborted();
      if (line === "data: [DONE]") return;
      if (!line.startsWith("data: ")) continue;
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
  throw new Error("the connection closed before the end of the stream");
}

/** Aborts the panel's pending requests, so that a stale reply cannot render, and replaces its content. */
function resetPanel(panel, ...children) {
  controllers.get(panel)?.abort();
  controllers.set(panel, new AbortController());
  setChildren(panel, children);
  return controllers.get(panel).signal;
}

const createAlert = (error) => html("p", { class: "warning", role: "alert" }, `Request failed: ${error.message}`);

/** Shows `header`, followed by the nodes that `render(signal)` resolves to or by its error. */
async function loadPanel(panel, header, render) {
  const signal = resetPanel(panel, header, createNote("Loading…"));
  const content = await render(signal).catch(createAlert);
  if (!signal.aborted) setChildren(panel, header, content);
}

/** The display name and the bytes of an entry of `logprobs.tokens`, which spells a partial character as `bytes:\xe2\x80`. */
function parseToken(entry) {
  if (!entry.startsWith("bytes:")) return { name: entry, bytes: new TextEncoder().encode(entry) };
  const name = entry.slice("bytes:".length);
  const parseByte = ([character, digits]) => (digits ? Number.parseInt(digits, 16) : character.charCodeAt(0));
  return { name, bytes: Uint8Array.from(name.matchAll(/\\x([0-9a-f]{2})|./gis), parseByte) };
}

const formatTokenLabel = (tokens, index) => `${index} ${quoteToken(tokens[index].name)}`;
const formatProbability = (value) => (value < 0.001 ? `${(100 * value).toPrecision(1)}%` : formatPercent(value));

async function renderAlternatives(tokens, index, signal) {
  if (index === 0) return createNote("The first token has no context, so it has no alternatives.");
  const ids = tokens.slice(0, index).map((token) => token.id);
  const reply = await fetchJson("predict", signal, { ids, top: CHART_ROW_COUNT });
  const candidates = reply.ids[0].map((id, rank) => ({
    id,
    name: reply.tokens[0][rank],
    logprob: reply.logprobs[0][rank],
  }));
  if (!reply.ids[0].includes(tokens[index].id)) candidates.push(tokens[index]);
  const items = candidates.map(({ id, name, logprob }) => ({
    name: (id === tokens[index].id ? "▸ " : "") + quoteToken(name),
    value: Math.exp(logprob),
    details: `id ${id}`,
  }));
  return createBarChart("Alternatives", items, { format: formatProbability, barWidth: 100 });
}

async function renderActivations(tokens, index, signal) {
  const ids = tokens.slice(0, index + 1).map((token) => token.id);
  const reply = await fetchJson("activations", signal, { ids, positions: "last", top: CHART_ROW_COUNT });
  const neurons = reply.layers.map((layer, column) =>
    reply.indices[0][column].map((neuron, rank) => ({
      neuron,
      name: `neuron ${layer}.${neuron}`,
      value: reply.values[0][column][rank],
    })),
  );
  const topNeurons = neurons.flat().sort((a, b) => b.value - a.value);
  const ranks = range(Math.min(NEURONS_PER_LAYER, neurons[0].length));
  return [
    createBarChart("Top MLP neurons", topNeurons.slice(0, CHART_ROW_COUNT), { barWidth: 100 }),
    createHeatmap("Top neurons by layer", {
      rows: ranks.map((rank) => `#${rank + 1}`),
      columns: reply.layers,
      values: ranks.map((rank) => neurons.map((list) => list[rank].value)),
      cell: 37,
      text: (rank, column) => String(neurons[column][rank].neuron),
      describe: (rank, column) => `${neurons[column][rank].name}: ${formatNumber(neurons[column][rank].value)}`,
    }),
  ];
}

function showToken(tokens, index) {
  loadPanel(tokenPanel, createHeading(`Token ${formatTokenLabel(tokens, index)}`), async (signal) =>
    createRow(await Promise.all([renderAlternatives(tokens, index, signal), renderActivations(tokens, index, signal)])),
  );
}

/** Adds an empty token list to the output panel. `append` takes a streamed choice, and `flush` ends the text. */
function createTokenList() {
  const tokens = [];
  const cells = [];
  const root = html("div", { class: "text", role: "group", "aria-label": "Tokens" });
  // A character that spans several tokens is displayed in the last of them.
  const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  const describe = (index) => {
    const { id, logprob } = tokens[index];
    const probability = logprob === null ? "" : `, probability ${formatProbability(Math.exp(logprob))}`;
    return `${formatTokenLabel(tokens, index)}: id ${id}${probability}`;
  };
  const onSelect = (index) => {
    for (const cell of cells) cell.classList.toggle("marked", cell === cells[index]);
    showToken(tokens, index);
  };
  const append = ({ prompt_token_ids: promptIds, token_ids: generatedIds, logprobs }) => {
    const isFirstChunk = cells.length === 0;
    const isScrolledToEnd = root.scrollHeight - root.scrollTop - root.clientHeight < 4;
    for (const [index, id] of [...(promptIds ?? []), ...generatedIds].entries()) {
      const { name, bytes } = parseToken(logprobs.tokens[index]);
      const token = { id, name, logprob: logprobs.token_logprobs[index] };
      const text = decoder.decode(bytes, { stream: true });
      const cell = createTokenCell(text, getColor(toBits(token.logprob), MAX_BITS));
      cell.classList.toggle("prompt", index < promptIds?.length);
      tokens.push(token);
      cells.push(cell);
      root.append(cell);
    }
    if (isFirstChunk) {
      setChildren(
        outputPanel,
        makeNavigable(root, cells, { describe, onSelect }),
        createColorScale(0, MAX_BITS, "bits"),
      );
      setChildren(tokenPanel, createNote("Color is surprisal. Choose a token to see its alternatives and neurons."));
    }
    if (isScrolledToEnd) root.scrollTop = root.scrollHeight;
  };
  return { append, flush: () => cells.at(-1)?.append(decoder.decode()) };
}

function setStatus(text, isGenerating = false) {
  statusLine.textContent = text;
  if (!isGenerating && document.activeElement === stopButton) generateButton.focus();
  stopButton.disabled = !isGenerating;
}

function stopGeneration() {
  controllers.get(outputPanel).abort();
  setStatus("Stopped.");
}

async function generateCompletion() {
  const body = { prompt: promptInput.value, stream: true, echo: true, logprobs: 0, return_token_ids: true };
  for (const input of Object.values(samplingInputs)) if (input.value !== "") body[input.id] = input.valueAsNumber;
  resetPanel(tokenPanel);
  const signal = resetPanel(outputPanel);
  const tokenList = createTokenList();
  let tokenCount = 0;
  let finishReason;
  setStatus("Generating…", true);
  try {
    for await (const { choices } of fetchEvents("v1/completions", signal, body)) {
      tokenList.append(choices[0]);
      tokenCount += choices[0].token_ids.length;
      finishReason = choices[0].finish_reason;
    }
    const reason = finishReason === "length" ? "max tokens" : "EOS";
    setStatus(`Finished at ${reason}, after ${tokenCount} ${tokenCount === 1 ? "token" : "tokens"}.`);
  } catch (error) {
    if (signal.aborted) return;
    outputPanel.append(createAlert(error));
    setStatus("Failed.");
  } finally {
    tokenList.flush();
  }
}

async function renderParameters(signal) {
  if (data.requires_key && !keyInput.value) return createNote("Enter the API key to load the table.");
  const counts = await fetchJson("params", signal);
  const formatRow = (name, { attention, mlp, norm, total }) => [
    name,
    total.toLocaleString("en"),
    formatPercent(total / counts.total),
    ...[attention, mlp, norm].map((count) => count?.toLocaleString("en")),
  ];
  const normCount = counts.layers.reduce((sum, layer) => sum + layer.norm, counts.final_norm);
  return createTable(
    ["part", "total", "share", "attention", "mlp", "norms"],
    [
      formatRow("token embedding", { total: counts.token_embedding }),
      formatRow("position embedding", { total: counts.position_embedding }),
      ...counts.layers.map((layer, index) => formatRow(`layer ${index}`, layer)),
      formatRow("final norm", { norm: counts.final_norm, total: counts.final_norm }),
      formatRow(counts.tied_head ? "LM head (tied)" : "LM head", { total: counts.lm_head }),
      formatRow("total", { ...counts, norm: normCount }),
      ...(counts.adapter ? [formatRow("adapter", { total: counts.adapter })] : []),
    ],
  );
}

function showParameters() {
  loadPanel(parameterPanel, createHeading("Parameters"), renderParameters);
}

function submitForm(event) {
  event.preventDefault();
  generateCompletion();
  if (!parameterPanel.querySelector("table")) showParameters();
}

const samplingLabels = Object.entries(samplingInputs).map(([label, input]) => html("label", {}, label, input));
const form = html(
  "form",
  { submit: submitForm },
  data.requires_key ? html("label", {}, "API key", keyInput) : null,
  html("label", { for: "prompt", class: "block" }, "Prompt"),
  promptInput,
  html("div", { class: "controls" }, samplingLabels),
  html("div", { class: "actions" }, generateButton, stopButton, statusLine),
);
// The capture phase precedes the figures' handlers, which would also treat Ctrl+Enter as Enter.
document.addEventListener(
  "keydown",
  (event) => {
    if (event.isComposing) return;
    if (event.key === "Escape" && !stopButton.disabled) stopGeneration();
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    event.stopPropagation();
    form.requestSubmit();
  },
  { capture: true },
);
renderPage("GPT-2 playground", form, outputPanel, tokenPanel, parameterPanel);
showParameters();
