// What the charts and the chat share. Text from the server or the user only ever becomes text nodes.

const byId = (id) => document.getElementById(id);

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const keyInput = byId("key");
keyInput.value = sessionStorage.getItem("octavo-key") ?? "";
keyInput.hidden = keyInput.value === "";
keyInput.addEventListener("input", () => sessionStorage.setItem("octavo-key", keyInput.value));

// Throws the server's own message if it refuses.
async function call(path, options = {}) {
  const headers = keyInput.value ? { Authorization: `Bearer ${keyInput.value.trim()}` } : {};
  const response = await fetch(location.origin + location.pathname.replace(/\/+$/, "") + path, { ...options, headers });
  if (response.ok) return response;
  if (response.status === 401) {
    keyInput.hidden = false;
    throw new Error(keyInput.value ? "The API key is wrong" : "Enter the API key");
  }
  const body = await response.json().catch(() => null);
  throw new Error(body?.error?.message ?? `The server answered ${response.status}`);
}

// The chunks of a stream.
async function* chunksOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) throw new Error("The connection closed before the reply ended");
    const events = (rest + value).split("\n\n");
    rest = events.pop();
    for (const event of events) {
      if (event === "data: [DONE]") return;
      const chunk = JSON.parse(event.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
}

async function listModels() {
  const select = byId("model");
  const names = (await (await call("/v1/models")).json()).data.map((card) => card.id);
  if (String(names) === String([...select.options].map((option) => option.value))) return;
  select.replaceChildren(...names.map((name) => new Option(name, name, false, name === select.value)));
}
