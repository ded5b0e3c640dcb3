// Who holds the memory: a flame graph, with the outermost frame at the top, and a table.

const FRAME_PITCH = 23;
const SCROLLBAR = 16;

// A deep and narrow stack, such as an import's, scrolls, and doesn't push the page down.
const ROWS_IN_VIEW = {
  least: 8,
  most: 30,
  share: 0.1
};

const withoutFolders = (name) => name.replace(/\([^()]*\//, "(");

// A frame comes after its caller. One that isn't shown leaves what it allocated to that caller, and
// frames of one name under one caller become one.
function treeOf(frames, names, isShown) {
  const nodes = new Map();
  const make = (site, parent) => ({site, parent, bytes: 0, blocks: 0, own: 0, byName: new Map()});
  for (const [site, caller, bytes, blocks, own] of frames) {
    const parent = site ? nodes.get(caller) : undefined;
    const name = names.frame(site);
    const isOutermost = !caller && own > 0;
    let node = parent;
    if (!parent || isShown(site) || isOutermost) {
      node = parent?.byName.get(name) ?? make(site, parent);
      parent?.byName.set(name, node);
      node.bytes += bytes;
      node.blocks += blocks;
    }
    if (own && !node.own) node.holder = site;
    node.own += own;
    nodes.set(site, node);
  }
  for (const node of new Set(nodes.values()))
    node.children = [...node.byName.values()].sort((a, b) => b.bytes - a.bytes);
  return nodes.get(0);
}

function flameGraph(root, focus, names, width, zoom) {
  const boxes = [];
  let rows = 0;
  let wideRows = 0;
  const box = (node, row, left, span, kind = "") => {
    const name = node.parent ? names.frame(node.site) : "all";
    const plain = !node.parent || names.isNative(node.site) ? "var(--native)" : "var(--python)";
    const paint = node.parent && node.own > node.bytes / 2 ? names.colour(node.holder) : plain;
    const hidden = node.bytes - node.own - sum(node.children.map((child) => child.bytes));
    const lines = () =>
        [named(name),
         `${size(node.bytes)} in ${count(node.blocks, "block")}, ` +
             `${share(node.bytes, root.bytes)} of all`,
         node.own > 0 && node.own < node.bytes &&
             `${size(node.own)} allocated ` +
                 `${node.parent ? "here" : "by callers not shown"}`,
         hidden > 0 && `${size(hidden)} in frames too small to show`,
    ];
    const style = `top: ${row * FRAME_PITCH}px; left: ${left}px; width: ${span}px; ` +
        `background: ${paint}`;
    const label = span > 24 && `${withoutFolders(name)} · ${size(node.bytes)}`;
    boxes.push(html(
        "button", {class: `frame ${kind}`, style, click: () => zoom(node), ...tipped(lines)},
        label));
    rows = Math.max(rows, row + 1);
    if (span >= ROWS_IN_VIEW.share * width) wideRows = Math.max(wideRows, row + 1);
  };

  const above = [];
  for (let node = focus.parent; node; node = node.parent) above.unshift(node);
  above.forEach((node, row) => box(node, row, 0, width, "above"));

  const pending = [[focus, above.length, 0]];
  for (const [node, row, left] of pending) {
    const span = (it) => (width * it.bytes) / focus.bytes;
    let next = left;
    box(node, row, left, span(node));
    for (const child of node.children.filter((it) => span(it) >= 1)) {
      pending.push([child, row + 1, next]);
      next += span(child);
    }
  }
  const inView = Math.min(
      rows,
      above.length + clamp(wideRows - above.length + 1, ROWS_IN_VIEW.least, ROWS_IN_VIEW.most));
  return html("div", {class: "flame", style: `height: ${inView * FRAME_PITCH}px`}, boxes);
}

function holdersTable(held, names) {
  const rows = held.holders.map(
      ({site, bytes, blocks, largest, oldest, newest}) => [
          [swatch(names.colour(site)), named(names.holder(site))],
          html("span", {"data-bytes": bytes, title: count(bytes, "byte")}, size(bytes)),
          share(bytes, held.bytes),
          number(blocks),
          size(largest),
          [...new Set([duration(oldest), duration(newest)])].join(" to "),
  ]);
  const rest = held.bytes - sum(held.holders.map(({bytes}) => bytes));
  if (held.count > rows.length)
    rows.push([
      `and ${number(held.count - rows.length)} more`, size(rest), share(rest, held.bytes), "", "",
      ""
    ]);
  return table(["allocated by", "live", "share", "blocks", "largest", "allocated at"], rows);
}

function drawHolders(id, title, held, frames, names, {state}) {
  const {width, show} = card(id, title);
  if (!held.bytes) return show([], html("p", {class: "faint"}, "Nothing was live."));

  const whole = treeOf(frames, names, () => true);
  const python = treeOf(frames, names, (site) => !names.isNative(site));
  const isFlat = whole.children.every((child) => !child.children.length);
  const more = isFlat && state !== "imported" ? " GPUPOOL_STACKS=full records whole stacks." : "";
  const hasBoth =
      frames.some(([site, caller]) => caller && names.isNative(site) !== names.isNative(caller));
  const other = (root) => (root === whole ? python : whole);
  const draw = (root, focus = root) => show(
      [
        focus !== root && button("Reset zoom", () => draw(root)),
        hasBoth && button("Native frames", () => draw(other(root)), root === whole),
      ],
      flameGraph(root, focus, names, width - SCROLLBAR, (node) => draw(root, node)),
      holdersTable(held, names),
      hint(
          "Width is bytes, and a frame lies under its caller. Click one to " +
          `zoom.${more}`),
  );
  return draw(hasBoth && python.own < python.bytes / 2 ? python : whole);
}
