// Live and reserved memory over time, stacked by stream.

const PLOT = {
  left: 66,
  right: 8,
  top: 34,
  bottom: 24,
  height: 300
};
const HEADROOM = 1.04;
const MARK_LETTERS = 24;

function bandsOf({streams, stream_count: total}, memory) {
  const plain = memory === "device" ? "synchronous calls" : "live";
  const label = ({number, kind, pool}) => kind === "none" ?
      plain :
      `stream ${number}${kind === "created" ? "" : ` (${kind})`}${pool ? `, pool ${pool}` : ""}`;
  const bands =
      [["var(--other)", "live, stream not known"], ...streams.map((s, i) => [colour(i), label(s)])];
  if (total > streams.length)
    bands.push([colour(streams.length), count(total - streams.length, "other stream")]);
  return bands;
}

// Steps that cover the run: coarse spans where events are missing, and then the events' points.
function stepsOf(memory, end) {
  const {spans, points, start} = memory.curve;
  const steps = [...spans.filter(([time]) => time < start), ...points].map(
      ([from, least, reserved, ...bands]) => ({from, least, reserved, bands, live: sum(bands)}),
  );
  steps.forEach((step, i) => {
    step.to = steps[i + 1]?.from ?? end;
  });
  if (memory.memory !== "host") return steps;

  // The heap's growth leaves no events, so only the spans know of it.
  return steps.flatMap(
      (step) => spans.flatMap(([time, , reserved], i) => {
        const [from, to] = [Math.max(step.from, time), Math.min(step.to, spans[i + 1]?.[0] ?? end)];
        return from < to ? [{...step, from, to, reserved}] : [];
      }),
  );
}

function timeTicks(from, to, most) {
  const rough = (to - from) / most;
  const unit = [3600e9, 60e9].find((whole) => rough > whole / 2) ?? 1;
  const power = unit * 10 ** Math.max(0, Math.floor(Math.log10(rough / unit)));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const [scale, name] =
      [[3600e9, "h"], [60e9, "min"], [1e9, "s"], [1e6, "ms"], [1e3, "µs"], [1, "ns"]].find(
          ([whole]) => whole <= (whole > 1e9 ? step : Math.max(to, 1)),
      );
  const ticks = [];
  for (let i = Math.ceil(from / step); i * step <= to && ticks.length <= most; i++)
    ticks.push([i * step, `${Number(((i * step) / scale).toPrecision(12))} ${name}`]);
  return ticks;
}

function axes(x, y, from, to, top, width) {
  const step = 2 ** Math.max(0, Math.ceil(Math.log2(top / 6)));
  const marks = [];
  for (let bytes = 0; bytes <= top; bytes += step) {
    marks.push(svg("line", {class: "grid", x1: PLOT.left, x2: x(to), y1: y(bytes), y2: y(bytes)}));
    marks.push(svg("text", {x: PLOT.left - 8, y: y(bytes) + 4, "text-anchor": "end"}, size(bytes)));
  }
  for (const [time, label] of timeTicks(from, to, Math.max(2, width / 110))) {
    const anchor = x(time) > width - 40 ? "end" : "middle";
    marks.push(svg("text", {x: x(time), y: PLOT.height - 6, "text-anchor": anchor}, label));
  }
  return marks;
}

// A tick for each of the program's marks that has room, and its name where that has too.
function ruler(program, x, bottom) {
  const parts = [];
  let [tickEnd, nameEnd] = [-Infinity, -Infinity];
  for (const {name, from} of program) {
    const at = x(from);
    const label = name.length > MARK_LETTERS ? `${name.slice(0, MARK_LETTERS - 1)}…` : name;
    const end = at + 7 * label.length + 10;
    const isNamed = at >= nameEnd && end <= x(Infinity);
    if (at < tickEnd) continue;
    tickEnd = at + 4;
    parts.push(svg("line", {class: "tick", x1: at, x2: at, y1: bottom, y2: bottom - (isNamed ? 22 : 6)}));
    if (!isNamed) continue;
    nameEnd = end;
    parts.push(svg("text", {class: "note mark", x: at + 3, y: bottom - 11}, label));
  }
  return parts;
}

function plot(memory, program, bands, all, [from, to], width, zoom) {
  const steps = all.filter((step) => step.to >= from && step.from <= to);
  const top = HEADROOM * Math.max(1024, ...steps.map((step) => Math.max(step.live, step.reserved)));
  const inner = width - PLOT.left - PLOT.right;
  const x = (time) => PLOT.left + inner * clamp((time - from) / (to - from), 0, 1);
  const y = (bytes) => PLOT.top + (PLOT.height - PLOT.top - PLOT.bottom) * (1 - bytes / top);
  const line = (value) => steps.map((step) => `V${y(value(step))}H${x(step.to)}`).join("");
  const area = (value, attributes) =>
      svg("path", {d: `M${x(from)} ${y(0)}${line(value)}V${y(0)}Z`, ...attributes});
  const note = (time, height, text, kind = "") => {
    const isLate = x(time) > width / 2;
    const place = {
      x: x(time) + (isLate ? -7 : 7),
      y: height,
      "text-anchor": isLate ? "end" : "start"
    };
    return svg("text", {class: `note ${kind}`, ...place}, text);
  };
  const isShown = (time) => time >= from && time <= to;

  const marks =
      [area((step) => step.reserved, {class: "reserved"}), ...axes(x, y, from, to, top, width)];
  for (let i = bands.length; i-- > 0;) {
    const stacked = (step) => (step.bands[i] ? sum(step.bands.slice(0, i + 1)) : 0);
    marks.push(area(stacked, {fill: bands[i][0]}));
  }
  marks.push(svg(
      "path",
      {class: "floor", d: `M${x(from)} ${y(steps[0]?.least ?? 0)}${line((step) => step.least)}`}));
  marks.push(...ruler(program.filter((mark) => isShown(mark.from)), x, y(0)));
  if (memory.peak_live_bytes && isShown(memory.peak_time)) {
    const height = y(memory.peak_live_bytes);
    const reserved = y(top / HEADROOM);
    const above = height - reserved < 30 ? Math.min(height, reserved) : height;
    marks.push(svg("circle", {cx: x(memory.peak_time), cy: height, r: 3.5, fill: "var(--ink)"}));
    marks.push(
        note(memory.peak_time, Math.max(26, above - 7), `peak ${size(memory.peak_live_bytes)}${inMark(memory.peak_mark)}`));
  }
  if (memory.failure && isShown(memory.failure.time)) {
    const at = x(memory.failure.time);
    marks.push(svg("line", {class: "marker", x1: at, x2: at, y1: 2, y2: y(0)}));
    marks.push(note(memory.failure.time, 11, `out of memory${inMark(memory.failure_mark)}`, "alarm"));
  }

  const cursor = svg("rect", {class: "cursor", y: PLOT.top, height: y(0) - PLOT.top, width: 0});
  const timeAt = (event) => {
    const offset = event.clientX - event.currentTarget.getBoundingClientRect().left - PLOT.left;
    return from + (to - from) * clamp(offset / inner, 0, 1);
  };
  let anchor = null;
  const rangeTo = (time) => [Math.min(anchor ?? time, time), Math.max(anchor ?? time, time)];
  return svg(
      "svg", {
        width,
        height: PLOT.height,
        role: "img",
        "aria-label": "Live and reserved memory over time",
        pointerdown(event) {
          anchor = timeAt(event);
          event.currentTarget.setPointerCapture(event.pointerId);
        },
        pointermove(event) {
          const time = timeAt(event);
          const [left, right] = rangeTo(time).map(x);
          const step = steps.findLast((it) => it.from <= time);
          fill(cursor, {x: left, width: Math.max(1.5, right - left)}, []);
          const mark = program.find((it) => it.from <= time && time < it.to);
          if (step) showTip(event, describeStep(step, time, mark, bands));
        },
        pointerup(event) {
          const range = rangeTo(timeAt(event));
          anchor = null;
          if (x(range[1]) - x(range[0]) > 4 && range[1] - range[0] >= 1) zoom(range);
        },
        pointerleave() {
          cursor.setAttribute("width", 0);
          hideTip();
        },
      },
      marks, cursor);
}

function describeStep(step, time, mark, bands) {
  const live =
      step.least < step.live ? `${size(step.least)} to ${size(step.live)}` : size(step.live);
  const parts = step.bands.map(
      (bytes, i) => bytes > 0 && [swatch(bands[i][0]), `${size(bytes)} ${bands[i][1]}`]);
  return [duration(time) + inMark(mark), `${live} live; ${size(step.reserved)} reserved`, ...parts.reverse()];
}

function drawCurve(process, memory) {
  const {width, show} = card("curve", "Memory over time");
  const end = Math.max(process.duration, 1);
  const [steps, bands] = [stepsOf(memory, end), bandsOf(memory.curve, memory.memory)];
  const used = bands.filter((_, i) => steps.some((step) => step.bands[i]));
  const start = memory.curve.start;
  const loss = start ? ` The ring overwrote ${count(memory.lost_events, "event")}, so before ` +
          `${duration(start)} there are only coarse totals.` :
                       "";
  const draw = (range) => show(
      [
        start > 0 && start < end && button("Newest events", () => draw([start, end])),
        range && button("Whole run", () => draw())
      ],
      plot(memory, process.marks, bands, steps, range ?? [0, end], width, draw),
      legend([...used, ["var(--idle); outline: 1px solid var(--faint)", "reserved"]]),
      hint(
          "Colour is the most that was live in each interval, and the line the " +
          `least: a line that keeps rising is a leak. Drag to zoom.${loss}`),
  );
  draw();
}

function drawMarks({by_mark: all}) {
  const change = (bytes) => (bytes ? (bytes < 0 ? "−" : "+") + size(Math.abs(bytes)) : "0");
  const rows = all.map(
      (it) => [named(it.name), number(it.count), size(it.peak_live_bytes), change(it.mean_change_bytes)]);
  if (rows.length) card("marks", "Marks").show([], table(["mark", "times", "peak live", "each adds"], rows));
}
