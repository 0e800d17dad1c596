// Draws a row's charts and evidence when it is opened. All text is set as text, never as markup.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const rows = [...document.querySelectorAll("#grid > details")];
const DAY = 86400;
const WIDTH = 400, HEIGHT = 150, LEFT = 52, TOP = 8, BOTTOM = HEIGHT - 20;

// Elements and words

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat(2).filter((child) => child || child === 0));
  return node;
}
const html = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const clock = new Intl.DateTimeFormat("sv-SE", {
  timeZone: data.zone, dateStyle: "short", timeStyle: "medium",
});
const time = (seconds) => clock.format(seconds * 1000);
const minute = (seconds) => time(seconds).slice(0, -3);
const number = (n) => n.toLocaleString("en-US");
const brief = (n) => n.toLocaleString("en-US", { notation: "compact" });
const percent = (millionths) => `${millionths / 10000}%`;
const quiet = (text) => html("p", { class: "quiet" }, text);
const withCode = (text) => text.split("`").map((part, n) => (n % 2 ? html("code", {}, part) : part));

function duration(seconds) {
  const units = [[DAY, "d", 3], [3600, "h", 1], [60, "min", 1], [1, "s", 0]];
  const [size, unit] = units.find(([size, , least]) => seconds >= size * least);
  return `${+(seconds / size).toFixed(1)} ${unit}`;
}

// The days, as `packing.py` wrote them

function marksOf(row) {
  const cells = [...row.querySelectorAll("summary i")];
  return cells.flatMap((i) => Array(+i.style.getPropertyValue("--n") || 1).fill(i.className));
}

function unpack(packed, marks) {
  const numbers = Array(18).fill(0), text = (n) => data.texts[n];
  let rowsBefore = 0;
  return packed.split(";").map((line, position) => {
    line.split(",").forEach((field, n) => {
      if (field) numbers[n] = field === "~" ? null : parseInt(field, 36);
    });
    const [offset, checksum, inserted, updated, deleted, invalid, shortfall, method, crossChecked,
      toothStart, toothEnd, surplus, rehearsed, weakest, note, faults, minimum, source] = numbers;
    const end = data.ends[position], at = offset === null ? null : end + offset;
    const rows = surplus === null ? null : (rowsBefore += inserted - deleted + surplus);
    return {
      position, date: data.dates[position], mark: marks[position], at, rows, inserted, updated,
      deleted, invalid, crossChecked, rehearsed, faults, minimum,
      checksum: checksum === null ? "" : checksum.toString(16).padStart(12, "0"),
      share: shortfall === null ? null : 1e6 - shortfall,
      tooth: toothStart === null ? null : [end + toothStart, (at ?? end) + toothEnd],
      method: text(method), weakest: text(weakest), note: text(note), source: text(source),
    };
  });
}

// Charts

const step = (WIDTH - LEFT) / data.dates.length;
const middle = (day) => LEFT + (day.position + 0.5) * step;
const label = (x, y, text, anchor = "end", kind = "") =>
  svg("text", { x, y, "text-anchor": anchor, class: kind }, text);
const across = (y, kind = "rule") => svg("path", { d: `M${LEFT} ${y}H${WIDTH}`, class: kind });

function chart(description, lastDate, ...parts) {
  const box = { class: "chart", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img" };
  const dates = [label(LEFT, HEIGHT - 4, data.dates[0], "start"), label(WIDTH, HEIGHT - 4, lastDate)];
  return svg("svg", { ...box, "aria-label": description }, dates, ...parts);
}

// The lag is the age of the oldest pending period: it rises with the clock, and each commit
// drops it to the age of the next, or to zero.
function sawtooth(teeth) {
  const points = [];
  let reached = -Infinity;
  for (const [began, ended] of teeth.sort((a, b) => a[0] - b[0] || b[1] - a[1])) {
    if (ended <= reached) continue;
    if (began < reached) points.pop();
    const from = Math.max(began, reached);
    points.push([from, from - began], [ended, ended - began], [ended, 0]);
    reached = ended;
  }
  return points;
}

function lagChart(subject, days) {
  const teeth = [...days.map((day) => day.tooth).filter(Boolean), ...(subject.teeth ?? [])];
  if (!subject.lag) return quiet("Nothing is due at a set time.");
  if (data.lacks) return quiet("The warehouse could not be read.");
  if (!teeth.length && !days.some((day) => day.at)) return quiet("Not recorded.");
  const points = sawtooth(teeth), [warn, error] = subject.lag;
  const peak = Math.max(0, ...points.map(([, lag]) => lag));
  const top = Math.max(peak, warn * 1.25, peak > warn ? error * 1.1 : 0, 60);
  const end = Math.max(Math.min(data.ends.at(-1), data.now), ...points.map(([at]) => at));
  const x = (at) => LEFT + ((WIDTH - LEFT) * Math.max(at - data.start, 0)) / (end - data.start);
  const y = (lag) => BOTTOM - ((BOTTOM - TOP) * lag) / top;
  const line = points.map(([at, lag]) => `${x(at).toFixed(1)} ${y(lag).toFixed(1)}`).join("L");
  const limit = (lag, name, hasRoom) => lag <= top && [
    across(y(lag), `limit ${name}`),
    hasRoom && label(LEFT + 2, y(lag) - 4, name, "start", `limit ${name}`),
  ];
  const areClose = error <= top && y(warn) - y(error) < 14;
  const summary = `The highest lag was ${duration(peak)}.`;
  return [
    chart(summary, time(end - 1).slice(0, 10), across(BOTTOM), across(TOP),
      label(LEFT - 6, BOTTOM + 3, "0"), label(LEFT - 6, TOP + 3, duration(top)),
      line && svg("path", { d: `M${line}`, class: "teeth" }),
      limit(warn, "warn", !areClose), limit(error, "error", true)),
    quiet(`${summary} Its limits are ${duration(warn)} and ${duration(error)}. ` +
      (subject.thinned ? "Each day's highest is drawn." : "")),
  ];
}

// Each count has a lane and a scale of its own, since a first load would flatten the others.
function changesChart(subject, days) {
  if (!days.some((day) => day.rows !== null)) return quiet("Not recorded.");
  const lanes = subject.feed
    ? [["inserted", "landed"], ["deleted", "deleted"]]
    : [["inserted", "added"], ["updated", "changed"], ["deleted", "deleted"]];
  const height = (BOTTOM - TOP + 8) / lanes.length, width = Math.min(step * 0.72, 16);
  const parts = lanes.map(([key, name], lane) => {
    const most = Math.max(...days.map((day) => day[key])), floor = TOP - 8 + height * (lane + 1);
    const bars = days.filter((day) => day[key]).map((day) => {
      const size = Math.max(((height - 8) * day[key]) / most, 1);
      const box = { x: middle(day) - width / 2, y: floor - size, width, height: size };
      const title = svg("title", {}, `${day.date}: ${number(day[key])} ${name}`);
      return svg("rect", { ...box, class: "bars" }, title);
    });
    const scale = most > 0 && label(LEFT - 6, floor - 4, `0–${brief(most)}`);
    return svg("g", {}, across(floor), label(LEFT - 6, floor - 16, name, "end", "lane"), scale, bars);
  });
  const total = (key) => number(days.reduce((sum, day) => sum + day[key], 0));
  const summary = `In all, ${lanes.map(([key, name]) => `${total(key)} ${name}`).join(", ")}.`;
  return [chart(summary, data.dates.at(-1), parts), quiet(summary)];
}

function shareChart(subject, days) {
  const judged = days.filter((day) => day.share !== null);
  if (!judged.length) return quiet("Not recorded.");
  const lowest = Math.min(...judged.flatMap((day) => [day.share, day.minimum]));
  const span = Math.max((1e6 - lowest) * 1.2, 100), unit = 10 ** Math.floor(Math.log10(span));
  const floor = Math.max(1e6 - Math.ceil(span / unit) * unit, 0);
  const y = (share) => BOTTOM - ((BOTTOM - TOP) * (share - floor)) / (1e6 - floor);
  const limit = judged.map((day) => `M${middle(day) - step / 2} ${y(day.minimum)}h${step}`);
  const line = judged.map((day, n) =>
    `${judged[n - 1]?.position === day.position - 1 ? "L" : "M"}${middle(day)} ${y(day.share)}`);
  const r = Math.min(Math.max(step / 2.5, 1.5), 3.5);
  const cross = `l${2 * r} ${2 * r}m0 ${-2 * r}l${-2 * r} ${2 * r}`;
  const points = judged.map((day) => {
    const [cx, cy] = [middle(day), y(day.share)];
    const title = svg("title", {}, `${day.date}: ${percent(day.share)} ${day.weakest}`);
    return day.share < day.minimum
      ? svg("path", { d: `M${cx - r} ${cy - r}${cross}`, class: "under" }, title)
      : svg("circle", { cx, cy, r: r * 0.75, class: "dots" }, title);
  });
  const under = judged.filter((day) => day.share < day.minimum).length, last = judged.at(-1);
  const summary = `The minimum is ${percent(last.minimum)}. ` +
    (under ? `It was missed on ${under} day${under > 1 ? "s" : ""}.` : "It was always met.");
  return [
    chart(summary, data.dates.at(-1), across(BOTTOM), across(TOP),
      label(LEFT - 6, TOP + 3, "100%"), label(LEFT - 6, BOTTOM + 3, percent(floor)),
      svg("path", { d: limit.join(""), class: "limit error" }),
      svg("path", { d: line.join(""), class: "line" }), points),
    quiet(summary),
  ];
}

// Lists and evidence

function facts(pairs, otherwise) {
  const item = (pair) => html("li", {}, pair.map((part) => html("span", {}, part)));
  return pairs.length ? html("ul", { class: "facts" }, pairs.map(item)) : quiet(otherwise);
}

function validity({ shares = [], rules = [] }) {
  const present = shares.map(([name, owner, share, minimum, invalid, total]) => {
    const least = Math.round(minimum * 1e6), isShort = share < least;
    const verdict = `${percent(least % 100 ? share : share - (share % 100))}, ${isShort ? "under" : "minimum"} ${percent(least)}`;
    return [
      [data.texts[name], html("small", {}, owner ? ` · ${data.texts[owner]}` : "")],
      html("span", { class: isShort ? "short" : "", title: `${invalid} of ${total} invalid` }, verdict),
    ];
  });
  const broken = rules.map(([rule, n]) => [withCode(data.texts[rule]), `broken ${number(n)}×`]);
  return facts([...present, ...broken], "Nothing is loaded yet.");
}

function evidence(subject, days) {
  const shown = days.filter((day) => day.mark !== "e" || day.note || day.at).reverse();
  if (!shown.length) return quiet("There is none in these days.");
  const sources = [...new Set(shown.map((day) => day.source).filter(Boolean))];
  const counted = (key) => (day) => day.rows !== null && number(day[key]);
  const checked = (day) => day.crossChecked
    ? [minute(day.crossChecked), html("small", { class: day.faults ? "short" : "" },
      day.faults ? `${number(day.faults)} differed` : "no difference")]
    : day.at && html("span", { class: "quiet" }, "none recorded");
  const columns = [
    [subject.feed ? "Last file" : "Snapshot", "tight", (day) => day.at && [time(day.at),
      day.rehearsed && html("small", {}, html("b", {}, "Rehearsal"), `, run ${minute(day.rehearsed)}`)]],
    sources.length > 1 && ["Database", "", (day) => day.source],
    ["Method", "", (day) => day.method],
    [subject.feed ? "Landed" : "Rows", "number", counted("rows")],
    !subject.feed && ["Added", "number", counted("inserted")],
    !subject.feed && ["Changed", "number", counted("updated")],
    ["Deleted", "number", counted("deleted")],
    ["Invalid", "number", counted("invalid")],
    ["Checksum", "sum", (day) => day.checksum],
    !subject.feed && ["Cross-check", "tight", checked],
  ].filter(Boolean);
  const line = (day) => html("tbody", { "data-day": day.date },
    html("tr", {}, html("td", { class: "tight" }, day.date),
      html("td", {}, html("span", { class: "mark" }, html("i", { class: day.mark }), data.marks[day.mark])),
      columns.map(([name, kind, of]) => html("td", { class: kind, "data-label": name }, of(day)))),
    day.note && html("tr", {}, html("td", {}),
      html("td", { class: "note", colspan: columns.length + 1 }, withCode(day.note))));
  const head = [["Day", ""], ["Result", ""], ...columns].map(([name, kind]) =>
    html("th", { class: kind, scope: "col" }, name));
  return [
    sources.length === 1 && html("p", { class: "sources" }, `Every snapshot is of ${sources[0]}.`),
    html("div", { class: "scroll", tabindex: 0 },
      html("table", {}, html("thead", {}, html("tr", {}, head)), shown.map(line))),
  ];
}

function draw(row) {
  if (row.querySelector(".panel")) return;
  const subject = data.subjects[rows.indexOf(row)], days = unpack(subject.days, marksOf(row));
  const part = (title, content) => html("div", {}, html("h4", {}, title), content);
  const notices = (subject.notices ?? []).map(([at, text]) => [withCode(text), at && minute(at)]);
  const link = row.dataset.link;
  const about = subject.about ?? (link ? "" : "It is no longer declared, and is not kept current.");
  row.append(html("div", { class: "panel" },
    html("div", { class: "intro" }, html("p", {}, about),
      link && html("a", { href: link }, "Open in Dagster")),
    html("div", { class: "three" },
      part("Lag", lagChart(subject, days)),
      part(subject.feed ? "Records" : "Rows", changesChart(subject, days)),
      part(subject.feed ? "Valid share" : "Valid share of the worst column", shareChart(subject, days)),
      part("Drift", facts(notices, "There is no recent notice.")),
      part("Outputs", facts(subject.outputs ?? [], "It goes to no output.")),
      part("Valid now, and broken rules", validity(subject))),
    part("Evidence", evidence(subject, days))));
}

// Events

function open(row) {
  draw(row);
  row.hidden = false;
  row.open = true;
}

function openLinked(hash) {
  const row = rows.find((each) => `#${encodeURIComponent(each.id)}` === hash);
  if (row) {
    open(row);
    row.scrollIntoView();
  }
}

function dayUnder(event) {
  const strip = event.target.closest("summary .strip");
  if (!strip) return null;
  const { left, width } = strip.getBoundingClientRect(), row = strip.closest("details");
  const position = Math.floor(((event.clientX - left) / width) * data.dates.length);
  return { strip, row, date: data.dates[position], mark: marksOf(row)[position] };
}

const grid = document.getElementById("grid"), filter = document.getElementById("filter");
grid.addEventListener("toggle", ({ target }) => target.open && draw(target), true);
grid.addEventListener("mousemove", (event) => {
  const day = dayUnder(event);
  if (day) day.strip.title = `${day.date}: ${data.marks[day.mark]}`;
});
grid.addEventListener("click", (event) => {
  const day = dayUnder(event);
  if (!day) return;
  event.preventDefault();
  open(day.row);
  for (const line of day.row.querySelectorAll("tbody")) {
    if (line.classList.toggle("chosen", line.dataset.day === day.date)) {
      line.scrollIntoView({ block: "nearest" });
    }
  }
});
document.getElementById("now").addEventListener("click", ({ target }) => openLinked(target.hash));
filter.hidden = rows.length <= 12;
filter.addEventListener("input", () => {
  const wanted = filter.value.trim().toLowerCase();
  for (const row of rows) {
    row.hidden = !row.querySelector(".name").textContent.toLowerCase().includes(wanted);
  }
});

// Paper cannot be opened, so a report of a few tables prints the evidence of each.
addEventListener("beforeprint", () => {
  const shown = rows.filter((row) => !row.hidden);
  // A repeated background is printed blurred, so each day gets a cell unless they are very many.
  for (const row of shown.length * data.dates.length <= 10000 ? shown : []) {
    const cells = marksOf(row).map((mark) => html("i", { class: mark }));
    row.querySelector(".strip").replaceChildren(...cells);
  }
  const wanted = [...document.querySelectorAll(".alike"), ...(shown.length <= 5 ? shown : [])];
  const closed = wanted.filter((details) => !details.open);
  for (const details of closed) rows.includes(details) ? open(details) : (details.open = true);
  const close = () => closed.forEach((details) => (details.open = false));
  addEventListener("afterprint", close, { once: true });
});
openLinked(location.hash);
