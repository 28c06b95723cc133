"use strict";
const byId = (id) => document.getElementById(id);
const facts = JSON.parse(byId("facts").textContent);
const { kernels, stops, roof, picture } = facts;

// Strings become text nodes, so a model's names are never read as markup.
function fill(element, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.append(...children.flat());
  return element;
}
const html = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS(byId("time").namespaceURI, tag), attributes, children);

const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
const most = (items, of) => items.reduce((best, item) => Math.max(best, of(item)), 0);
const round = (x) => Number(x.toPrecision(3)).toLocaleString("en", { maximumSignificantDigits: 3 });
const inUnits = (smallest, units) => (x) => {
  const step = Math.min(Math.max(Math.floor(Math.log10(x / smallest) / 3), 0), units.length - 1);
  return `${round(x / smallest / 1000 ** step)} ${units[step]}`;
};
const duration = inUnits(1e-6, ["µs", "ms", "s"]);
const size = inUnits(1, ["B", "kB", "MB", "GB"]);
const giga = (x) => (x >= 1e9 ? round(x / 1e9) : (x / 1e9).toFixed(2));

let total = 0;
for (const [index, k] of kernels.entries()) {
  Object.assign(k, { index, start: total, speed: k.seconds ? k.flops / k.seconds : 0 });
  total += k.seconds;
}
const share = (seconds) => `${(total ? (100 * seconds) / total : 0).toFixed(1)}%`;

const PALETTE = ["#3b76e8", "#ee8a2b", "#22a37f", "#c75bb4", "#d9534f", "#7b68d9"];
const timeOf = (kind) => sum(kernels, (k) => (k.kind === kind ? k.seconds : 0));
for (const k of kernels) k.kind = k.method.split(/,| of /)[0];
const kinds = [...new Set(kernels.map((k) => k.kind))].sort((a, b) => timeOf(b) - timeOf(a));
for (const k of kernels) if (kinds.indexOf(k.kind) >= PALETTE.length) k.kind = "other";
kinds.splice(PALETTE.length, Infinity, ...(kinds.length > PALETTE.length ? ["other"] : []));
const colour = (kind) => PALETTE[kinds.indexOf(kind)] ?? "#98a2b3";
const swatch = (kind) => html("i", { style: `background: ${colour(kind)}` });
const tag = (text) => html("b", { class: "tag" }, text);
const figures = (pairs) =>
  Object.entries(pairs).map(([name, value]) =>
    html("div", {}, html("dt", {}, name), html("dd", {}, value)),
  );

// Exporters start most names with one long scope, which the lists leave out.
const scope = (() => {
  const names = kernels.flatMap((k) => k.sources.map(([name]) => name));
  const parts = (names[names.length >> 1] ?? "").split("/").slice(0, -1);
  const prefixes = parts.map((_, end) => `${parts.slice(0, end + 1).join("/")}/`);
  return (
    prefixes.findLast((p) => sum(names, (name) => name.startsWith(p)) > 0.7 * names.length) ?? ""
  );
})();
const short = (text) => (scope.length > 1 ? text.replaceAll(scope, "") : text);
const nameOf = (k) => short(k.sources[0]?.[0] ?? k.ops.join(" "));

// An axis places a value between 0 and 1, and has ticks.
function linear(top, format) {
  const rough = (top || 1) / 5,
    unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((factor) => factor * unit >= rough);
  const ticks = Array.from({ length: Math.floor(top / step) + 1 }, (_, i) => i * step);
  return { at: (x) => x / (top || 1), ticks, format };
}
function logarithmic(values, decades, format) {
  const high = Math.log10(most(values, (x) => x)) + 0.3;
  const low = Math.max(Math.log10(1 / most(values, (x) => 1 / x)) - 0.3, high - decades);
  const count = Math.floor(high) - Math.ceil(low) + 1;
  const ticks = Array.from({ length: count }, (_, i) => 10 ** (Math.ceil(low) + i));
  return {
    at: (x) => Math.max(Math.log10(x) - low, 0) / (high - low),
    ticks,
    format,
    low: 10 ** low,
  };
}

function chart(id, across, up, marks) {
  const { width, height } = byId(id).getBoundingClientRect();
  const left = 58,
    right = Math.max(width - 18, left),
    top = 8,
    bottom = Math.max(height - 22, top);
  const x = (value) => left + across.at(value) * (right - left);
  const y = (value) => bottom - up.at(value) * (bottom - top);
  const label = (x, y, anchor, text) => svg("text", { x, y, "text-anchor": anchor }, text);
  byId(id).replaceChildren(
    ...up.ticks.map((t) => svg("path", { class: "grid", d: `M${left},${y(t)}H${right}` })),
    ...up.ticks.map((t) => label(left - 8, y(t) + 4, "end", up.format(t))),
    ...across.ticks.map((t) => label(x(t), height - 6, "middle", across.format(t))),
    ...marks({ x, y, label, right, bottom }),
  );
}
function mark(shape, k, attributes) {
  const tip = `#${k.index} ${nameOf(k)}\n${k.method}: ${duration(k.seconds)}, ${giga(k.speed)} GFLOP/s`;
  return svg(
    shape,
    { ...attributes, fill: colour(k.kind), "data-kernel": k.index },
    svg("title", {}, tip),
  );
}
function bars(id, across, span, value, format) {
  chart(id, across, linear(most(kernels, value), format), ({ x, y }) =>
    kernels.map((k) => {
      const [from, to] = span(k).map(x);
      return mark("rect", k, {
        x: from,
        width: to - from,
        y: y(value(k)),
        height: y(0) - y(value(k)),
      });
    }),
  );
}
function roofline() {
  const working = kernels.filter((k) => k.speed && k.bytes).sort((a, b) => b.seconds - a.seconds);
  const ridge = roof.flops / roof.bytes;
  const across = logarithmic(
    [ridge / 8, ridge * 4, ...working.map((k) => k.flops / k.bytes)],
    5,
    round,
  );
  // On a busy machine a kernel can seem to take no time, which must not flatten the rest.
  const speed = (k) => Math.min(k.speed, 10 * roof.flops);
  const speeds = [roof.flops, roof.flops / 10, ...working.map(speed)];
  const up = logarithmic(speeds, 3.5, (speed) => round(speed / 1e9));
  const foot = Math.max(across.low, up.low / roof.bytes);
  chart("roofline", across, up, ({ x, y, label, right, bottom }) => [
    svg("path", {
      class: "roof",
      d: `M${x(foot)},${y(foot * roof.bytes)}L${x(ridge)},${y(roof.flops)}H${right}`,
    }),
    ...working.map((k) => {
      const r = Math.max(2.5, 11 * Math.sqrt(k.seconds / working[0].seconds));
      return mark("circle", k, { cx: x(k.flops / k.bytes), cy: y(speed(k)), r });
    }),
    label(
      x(across.low),
      18,
      "start",
      `↑ GFLOP/s. Roof: ${giga(roof.flops)} GFLOP/s, ${giga(roof.bytes)} GB/s`,
    ),
    label(right, bottom - 6, "end", "FLOP per byte →"),
  ]);
}
function draw() {
  const order = linear(kernels.length, (i) => (Number.isInteger(i) ? `#${i}` : ""));
  bars(
    "time",
    order,
    (k) => [k.index + 0.1, k.index + 0.9],
    (k) => k.seconds,
    duration,
  );
  bars(
    "memory",
    linear(total, duration),
    (k) => [k.start, k.start + k.seconds],
    (k) => k.memory,
    size,
  );
  roofline();
  highlight();
}

// A column is [heading, width, cell, key]. One with a key holds numbers, and sorts by them.
function table(id, items, columns, sortedBy, describe) {
  const kind = (key) => (key ? "number" : "");
  const rows = items.map((item) => {
    const [kernel, text] = describe(item);
    const cells = columns.map(([, , cell, key]) => html("td", { class: kind(key) }, cell(item)));
    const row = html("tr", kernel === null ? {} : { "data-kernel": kernel, tabindex: 0 }, cells);
    return { item, row, text: text.flat(2).join(" ").toLowerCase() };
  });
  const body = html("tbody", {});
  const heads = columns.map(([name, width, , key]) => {
    const head = html("th", { class: kind(key), style: `width: ${width}` }, name);
    head.onclick =
      key &&
      (() => {
        heads.forEach((other) => other.removeAttribute("aria-sort"));
        head.setAttribute("aria-sort", "descending");
        for (const { row } of rows.sort((a, b) => key(b.item) - key(a.item))) body.append(row);
      });
    return head;
  });
  byId(id).append(html("thead", {}, html("tr", {}, heads)), body);
  heads[sortedBy].click();
  byId("filter").addEventListener("input", ({ target }) => {
    for (const { row, text } of rows) row.hidden = !text.includes(target.value.toLowerCase());
  });
}
const edges = (stop) =>
  stop.edges.map(([reason, why]) =>
    html("div", { class: "dim", title: why }, tag(reason), short(why)),
  );
const tensor = (stop) =>
  html("div", { title: stop.tensor }, stop.fork ? tag("output stop") : "", short(stop.tensor));

let chosen = null;
function highlight() {
  for (const element of document.querySelectorAll("[data-kernel]"))
    element.classList.toggle("chosen", Number(element.dataset.kernel) === chosen);
  for (const [id, own] of Object.entries(picture.boxes))
    byId(id).classList.toggle("chosen", own.includes(chosen));
}
// Graphviz has escaped the names. A box's own title would be its id.
function showGraph() {
  byId("caption").append(picture.note);
  if (!picture.svg) return;
  const drawing = new DOMParser().parseFromString(picture.svg, "image/svg+xml").documentElement;
  for (const title of drawing.querySelectorAll("title")) title.remove();
  for (const side of ["width", "height"])
    drawing.setAttribute(side, parseFloat(drawing.getAttribute(side)));
  byId("graph").append(drawing);
  for (const [id, own] of Object.entries(picture.boxes))
    if (own.length) fill(byId(id), { "data-kernels": own, tabindex: 0 }, []);
}
function scrollToChosen() {
  const [box, frame] = [document.querySelector("#graph .chosen"), byId("graph")].map((element) =>
    element?.getBoundingClientRect(),
  );
  if (!box) return;
  byId("graph").scrollBy(
    box.x + box.width / 2 - frame.x - frame.width / 2,
    box.y + box.height / 2 - frame.y - frame.height / 2,
  );
}
function choose(index) {
  const k = kernels[(chosen = index)];
  const part = (name, items) =>
    items.length
      ? [
          html("h3", {}, name),
          html(
            "ul",
            {},
            items.map((item) => html("li", {}, item)),
          ),
        ]
      : [];
  const own = stops.filter((stop) => stop.kernel === index && stop.bytes);
  byId("detail").replaceChildren(
    html("h2", {}, swatch(k.kind), `#${index} ${k.method} `, html("small", {}, k.shape)),
    html("p", {}, k.ops.join(" → ")),
    html(
      "dl",
      {},
      figures({
        Time: duration(k.seconds),
        Share: share(k.seconds),
        "GFLOP/s": giga(k.speed),
        "Read and written": size(k.bytes),
        Alive: size(k.memory),
      }),
    ),
    ...part(
      "Source nodes",
      k.sources.map(([name, op]) => [op && tag(op), name]),
    ),
    ...part(
      "Real values of its quantised results",
      k.reals.map(([name, words]) => [tag(name), words]),
    ),
    ...part(
      "Why fusion stopped",
      own.map((stop) => [tensor(stop), ...edges(stop)]),
    ),
    html("h3", {}, "Generated code"),
    html("pre", {}, facts.code[k.code] || "None: the backend gives no text for this step."),
  );
  highlight();
}

document.title = `${facts.title}: mlc report`;
byId("title").append(facts.title);
byId("setting").append(
  [
    ...facts.inputs,
    `${facts.backend} backend`,
    `${facts.threads} thread${facts.threads > 1 ? "s" : ""}`,
    `medians of ${facts.runs} runs`,
  ].join(" · "),
);
byId("totals").append(
  ...figures({
    Time: duration(total),
    "GFLOP/s": giga(total && sum(kernels, (k) => k.flops) / total),
    "Nodes → kernels": `${facts.nodes} → ${kernels.length}`,
    "Working memory": size(facts.arena),
  }),
);
byId("legend").append(
  ...kinds.map((kind) => html("span", {}, swatch(kind), `${kind} ${share(timeOf(kind))}`)),
);
table(
  "kernels",
  kernels,
  [
    ["#", "44px", (k) => k.index, (k) => -k.index],
    [
      "First source node",
      "auto",
      (k) => [
        swatch(k.kind),
        nameOf(k),
        html("small", {}, k.sources[1] ? ` +${k.sources.length - 1}` : ""),
      ],
    ],
    ["Method", "22%", (k) => k.method],
    ["Time", "72px", (k) => duration(k.seconds), (k) => k.seconds],
    ["Share", "60px", (k) => share(k.seconds), (k) => k.seconds],
    ["GFLOP/s", "72px", (k) => giga(k.speed), (k) => k.speed],
    ["Bytes", "76px", (k) => size(k.bytes), (k) => k.bytes],
  ],
  3,
  (k) => [k.index, [k.sources, k.ops, k.outputs, k.method]],
);
table(
  "stops",
  stops,
  [
    ["Stored", "76px", (stop) => size(stop.bytes), (stop) => stop.bytes],
    ["Kernel", "60px", (stop) => stop.kernel ?? "", (stop) => -stop.kernel],
    ["Tensor", "38%", tensor],
    ["Why fusion stopped", "auto", edges],
  ],
  0,
  (stop) => [stop.kernel, [stop.tensor, stop.edges, stop.fork ? "output stop" : ""]],
);
for (const shown of ["kernels", "stops"]) {
  byId(`show-${shown}`).onclick = () => {
    for (const id of ["kernels", "stops"]) {
      byId(id).hidden = id !== shown;
      byId(`show-${id}`).setAttribute("aria-pressed", id === shown);
    }
  };
}
// A box may stand for several kernels: each click goes on to the next, from the slowest.
function chooseAt({ target }) {
  const element = target.closest("[data-kernel]");
  const own = picture.boxes[target.closest("[data-kernels]")?.id];
  if (own) choose(own[(own.indexOf(chosen) + 1) % own.length]);
  if (!element) return;
  choose(Number(element.dataset.kernel));
  scrollToChosen();
}
addEventListener("click", chooseAt);
addEventListener("keydown", (event) => event.key === "Enter" && chooseAt(event));
addEventListener("resize", draw);
showGraph();
draw();
if (kernels.length) choose(kernels.reduce((a, b) => (b.seconds > a.seconds ? b : a)).index);
scrollToChosen();
