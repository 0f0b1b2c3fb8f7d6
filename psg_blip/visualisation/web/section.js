// Builds the <section> of one photo. Users' text enters the page only as text nodes.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

// The photo that each section shows, and its details once they have loaded.
const contentOf = new WeakMap();

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS(SVG_NAMESPACE, tag), attributes, children);
}

function nodeColour(node) {
  return settings.colours[node % settings.colours.length];
}

function buildSection(photo, filter) {
  const title = photo.link ? html("a", { href: photo.link }, photo.title) : photo.title;
  const figures = [buildFigure(photo, photo.panel.heading)];
  if (isErrorPage()) figures.push(buildFigure(photo, ""));
  const section = html(
    "section",
    {},
    html("h2", {}, title, ...buildNote(photo.note)),
    html("div", { class: "figures" }, ...figures),
    html("div", { class: "lists" }, buildList(photo.panel, 0, filter)),
  );
  contentOf.set(section, { photo, details: null });
  detailsLoader.observe(section);
  return section;
}

// The figure has its final size at once, so the page does not move when the photo arrives.
function buildFigure(photo, heading) {
  const picture = svg("svg", {
    viewBox: `0 0 ${photo.width} ${photo.height}`,
    role: "img",
    "aria-label": photo.title,
  });
  const caption = html("figcaption", {}, heading);
  return html("figure", { style: `--aspect: ${photo.width / photo.height}` }, picture, caption);
}

// If `filter` is null, every row is listed.
function buildList(panel, panelIndex, filter) {
  const rows = [];
  panel.triplets.forEach((triplet, index) => {
    if (filter && !filter.keepsTriplet(panel, triplet)) return;
    const rank = panel.ranked ? [html("small", { class: "rank" }, String(index + 1))] : [];
    const attributes = { tabindex: 0, "data-panel": panelIndex, "data-triplet": index };
    rows.push(html("li", attributes, ...rank, ...buildTriplet(panel, triplet)));
  });
  for (const line of panel.lines) {
    if (filter && !filter.keepsLine(line)) continue;
    const [text, note] = line;
    rows.push(html("li", {}, html("span", {}, text), ...buildNote(note)));
  }

  const nodes = [];
  panel.classes.forEach((_, node) => {
    if (filter && !filter.keepsNode(panel, node)) return;
    const attributes = { tabindex: 0, "data-panel": panelIndex, "data-node": node };
    nodes.push(html("li", attributes, buildChip(panel, node)));
  });

  const list = html("div", { class: "list" }, html("ol", {}, ...rows), html("ul", {}, ...nodes));
  if (panel.triplets.length + panel.lines.length === 0) {
    list.prepend(html("small", {}, "no relations"));
  }
  if (panel.heading) list.prepend(html("h3", {}, panel.heading));
  return list;
}

function buildTriplet(panel, [subject, predicate, object, note, outcome]) {
  const words = [buildChip(panel, subject), ` ${predicate} `, buildChip(panel, object)];
  const parts = [html("span", {}, ...words)];
  if (outcome) {
    const kind = outcome === HIT ? "hit" : "miss";
    parts.push(" ", html("span", { class: `outcome ${kind}` }, outcome));
  }
  return [...parts, ...buildNote(note)];
}

function buildChip(panel, node) {
  return html("b", { style: `background: ${nodeColour(node)}` }, nodeName(panel, node));
}

function buildNote(note) {
  return note ? [" ", html("small", {}, note)] : [];
}

// A photo's details are its pixels, its masks' outlines and any second panel. They are loaded when
// its section nears the window.

const detailsLoader = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) {
      if (!isIntersecting) continue;
      detailsLoader.unobserve(target);
      loadDetails(target);
    }
  },
  { rootMargin: "1000px" },
);

function loadDetails(section) {
  const { details } = contentOf.get(section).photo;
  if (typeof details !== "string") {
    showDetails(section, details);
    return;
  }
  // It is the path of a script, as a page on file:// may not fetch any other kind of data.
  const script = html("script", { src: details });
  script.addEventListener("load", () => {
    showDetails(section, script.details);
    script.remove();
  });
  script.addEventListener("error", () => {
    const message = `${details} is missing. Keep its folder beside this page.`;
    section.querySelector("figcaption").textContent = message;
    script.remove();
  });
  document.head.append(script);
}

function showDetails(section, details) {
  const content = contentOf.get(section);
  content.details = details;
  const { drawing, second_panel: secondPanel } = details;
  if (secondPanel) {
    section.querySelectorAll("figcaption")[1].textContent = secondPanel.heading;
    section.querySelector(".lists").append(buildList(secondPanel, 1, null));
  }

  const { width, height } = content.photo;
  section.querySelectorAll("figure svg").forEach((picture, panelIndex) => {
    picture.append(svg("image", { width, height, href: `data:image/jpeg;base64,${drawing.jpeg}` }));
    for (const { node, outline } of drawing.regions[panelIndex]) {
      const data = { "data-panel": panelIndex, "data-node": node };
      picture.append(svg("path", { class: "mask", d: outline, fill: nodeColour(node), ...data }));
    }
  });
  // The keyboard may have reached one of its rows first.
  if (section.contains(highlighted)) highlight(highlighted);
}
