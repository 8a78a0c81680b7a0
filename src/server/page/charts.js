// Live charts, from /metrics. A series is a function of the change between two readings, and is NaN where it has no value.

const POINTS = 60;
const INTERVAL_MS = 1000;

const rate = (name) => (change) => change.growth(name) / change.seconds;
const meanMs = (name) => (change) => (1000 * change.growth(`${name}_sum`)) / change.growth(`${name}_count`);
const gauge = (name, scale = 1) => (change) => scale * change.now[name];
const computedRate = (change) => rate("prompt_tokens_total")(change) - rate("prompt_tokens_cached_total")(change);
const hitRate = (change) => (100 * change.growth("prefix_cache_hits_total")) / change.growth("prefix_cache_queries_total");

class Chart {
  // Without a `top`, the scale follows the values.
  constructor(title, unit, series, top = 0) {
    const shape = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
    const plot = shape("svg");
    plot.setAttribute("viewBox", `0 0 ${POINTS - 1} 1`);
    plot.setAttribute("preserveAspectRatio", "none");
    this.lines = Object.entries(series).map(([name, measure], index) => {
      const path = plot.appendChild(shape("path"));
      path.setAttribute("class", `series-${index}`);
      return { name, measure, path, label: element("span", { className: `series-${index}` }), values: [] };
    });
    Object.assign(this, { unit, top, scale: element("small") });
    const caption = element("figcaption", {}, element("b", {}, title), ...this.lines.map((line) => line.label));
    byId("charts").append(element("figure", {}, caption, this.scale, plot));
  }

  add(change) {
    for (const line of this.lines) line.values = [...line.values, line.measure(change)].slice(-POINTS);
    const largest = Math.max(1, ...this.lines.flatMap((line) => line.values.filter(Number.isFinite)));
    const power = 10 ** Math.floor(Math.log10(largest));
    const top = this.top || power * [1, 2, 5, 10].find((factor) => factor * power >= largest);
    this.scale.textContent = `${top.toLocaleString("en")} ${this.unit}`;
    for (const { name, values, path, label } of this.lines) {
      const points = values.flatMap((value, index) =>
        Number.isFinite(value) ? [`${POINTS - values.length + index} ${1 - value / top}`] : [],
      );
      path.setAttribute("d", points.length ? `M${points[0]}L${points.join("L")}` : "");
      const last = values.findLast(Number.isFinite);
      label.textContent = `${last?.toLocaleString("en", { maximumFractionDigits: last < 10 ? 1 : 0 }) ?? "–"} ${name}`;
    }
  }
}

const charts = [
  new Chart("Throughput", "tokens/s", { out: rate("generation_tokens_total"), in: computedRate }),
  new Chart("Latency", "ms", {
    "per token": meanMs("inter_token_latency_seconds"),
    "to first": meanMs("time_to_first_token_seconds"),
  }),
  new Chart("Queue", "requests", { running: gauge("num_requests_running"), waiting: gauge("num_requests_waiting") }),
  new Chart("Cache use", "%", { "% of pages": gauge("kv_cache_usage_perc", 100) }, 100),
  new Chart("Hit rate", "%", { "% of prompt tokens": hitRate }, 100),
];

async function readMetrics() {
  const samples = (await (await call("/metrics")).text()).matchAll(/^vllm:(\w+)\{.*\} (\S+)$/gm);
  return { time: performance.now(), ...Object.fromEntries([...samples].map(([, name, value]) => [name, Number(value)])) };
}

async function watch(before = null) {
  const status = byId("status");
  let now = null;
  try {
    [now] = await Promise.all([readMetrics(), listModels(), call("/health")]);
    Object.assign(status, { textContent: "Connected", className: "" });
  } catch (error) {
    Object.assign(status, { textContent: error instanceof TypeError ? "The server is away" : error.message, className: "bad" });
  }
  if (before && now) {
    // Counters start again with the server.
    const growth = (name) => Math.max(now[name] - before[name], 0);
    for (const chart of charts) chart.add({ now, growth, seconds: (now.time - before.time) / 1000 });
  }
  setTimeout(watch, INTERVAL_MS, now);
}

watch();
