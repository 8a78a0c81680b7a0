// The playground. Only the page keeps the conversation.

const ALTERNATIVES = 5;

let conversation = [];
let running = null; // Aborts the reply that is coming.
let follows = true; // Whether the reader is at the end of the log.
let frame = 0;

// Once a frame, since it lays the page out, and tokens may come much faster.
function follow() {
  cancelAnimationFrame(frame);
  if (follows) frame = requestAnimationFrame(() => byId("messages").scrollTo(0, byId("messages").scrollHeight));
}

// Red through yellow to green, on a scale that gives unlikely tokens most of the range.
function colourOf(probability) {
  return `hsl(${10 + 35 * probability + 115 * probability ** 4} 85% 52% / ${0.35 - 0.17 * probability})`;
}

class ReplyView {
  constructor() {
    [this.reasoning, this.text, this.tokens, this.summary] = ["reasoning", "text", "tokens", "summary"].map((className) =>
      element("div", { className }),
    );
    this.node = element("div", { className: "message assistant" }, this.reasoning, this.text, this.tokens, this.summary);
    this.decoder = new TextDecoder(); // A token may be part of a character.
    this.start = performance.now();
  }

  add(chunk) {
    for (const { delta, logprobs, finish_reason: reason } of chunk.choices) {
      this.first ??= performance.now();
      this.reason = reason;
      this.reasoning.append(delta.reasoning ?? "");
      this.text.append(delta.content ?? "");
      for (const token of logprobs?.content ?? []) this.addToken(token);
    }
    if (!chunk.usage) return;
    const { prompt_tokens: read, completion_tokens: written, prompt_tokens_details: details } = chunk.usage;
    const parts = [`${read} tokens in (${details.cached_tokens} cached)`, `${written} out`];
    parts.push(`first after ${Math.round(this.first - this.start)} ms`);
    if (written > 1) parts.push(`${Math.round((1000 * (written - 1)) / (performance.now() - this.first))} tokens/s`);
    if (this.reason !== "stop") parts.push(`ended by ${this.reason}`);
    this.summary.textContent = parts.join(" · ");
  }

  addToken(scored) {
    const describe = ({ token, logprob }) => `${(100 * Math.exp(logprob)).toFixed(1)}%  ${JSON.stringify(token)}`;
    const title = [describe(scored), "", ...scored.top_logprobs.map(describe)].join("\n");
    const span = element("span", { title }, this.decoder.decode(new Uint8Array(scored.bytes), { stream: true }));
    span.style.background = colourOf(Math.exp(scored.logprob));
    this.tokens.append(span);
    this.node.classList.add("scored");
  }
}

function makeRequest(message) {
  const system = byId("system").value;
  const given = [...new FormData(byId("settings"))].filter(([, value]) => value !== "");
  return {
    model: byId("model").value,
    messages: [...(system ? [{ role: "system", content: system }] : []), ...conversation, message],
    ...Object.fromEntries(given.map(([name, value]) => [name, Number(value)])),
    ...(byId("colours").checked && { logprobs: true, top_logprobs: ALTERNATIVES }),
    stream: true,
    stream_options: { include_usage: true },
  };
}

function showError(message) {
  Object.assign(byId("error"), { textContent: message, hidden: message === "" });
}

// If nothing comes of it, the message goes back to where it was written.
async function send() {
  const [log, prompt, attachments] = ["messages", "prompt", "attachments"].map(byId);
  const [text, images, turns] = [prompt.value, [...attachments.children], conversation];
  if (text.trim() === "" && images.length === 0) return;
  const parts = images.map((image) => ({ type: "image_url", image_url: { url: image.src } }));
  const message = { role: "user", content: parts.length ? [...parts, { type: "text", text }] : text };
  const body = JSON.stringify(makeRequest(message));
  const [question, reply] = [element("div", { className: "message user" }, ...images, text), new ReplyView()];
  log.append(question, reply.node);
  follows = true;
  follow();
  prompt.value = "";
  showError("");
  running = new AbortController();
  byId("send").textContent = "Stop";
  try {
    for await (const chunk of chunksOf(await call("/v1/chat/completions", { method: "POST", body, signal: running.signal }))) {
      reply.add(chunk);
      follow();
    }
  } catch (error) {
    if (!running.signal.aborted) showError(error.message);
  }
  running = null;
  byId("send").textContent = "Send";
  if (reply.first) {
    turns.push(message, { role: "assistant", content: reply.text.textContent });
  } else {
    attachments.prepend(...images);
    prompt.value = text + prompt.value;
    question.remove();
    reply.node.remove();
  }
}

function attach(files) {
  for (const file of [...files].filter(({ type }) => type.startsWith("image/"))) {
    const reader = new FileReader();
    reader.onload = () => byId("attachments").append(element("img", { src: reader.result, alt: file.name }));
    reader.readAsDataURL(file);
  }
}

byId("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  if (running) running.abort();
  else if (byId("settings").reportValidity()) send();
});
byId("prompt").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!running) byId("composer").requestSubmit();
});
byId("prompt").addEventListener("paste", (event) => attach(event.clipboardData.files));
byId("messages").addEventListener("scroll", ({ target }) => {
  const rose = target.scrollTop < (target.lastTop ?? 0);
  target.lastTop = target.scrollTop;
  follows = target.scrollHeight - target.scrollTop - target.clientHeight < 40 || (follows && !rose);
});
byId("colours").addEventListener("change", ({ target }) => byId("messages").classList.toggle("plain", !target.checked));
byId("attach").addEventListener("click", () => byId("images").click());
byId("images").addEventListener("change", ({ target }) => {
  attach(target.files);
  target.value = "";
});
byId("attachments").addEventListener("click", ({ target }) => target.closest("img")?.remove());
byId("clear").addEventListener("click", () => {
  running?.abort();
  conversation = [];
  byId("messages").replaceChildren();
  showError("");
});
