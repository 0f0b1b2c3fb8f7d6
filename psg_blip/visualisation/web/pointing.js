// Highlights the triplet or the region that the mouse, a finger or the keyboard points at.
//
// A target is an element with `data-panel`, and with `data-triplet` or `data-node`.

let highlighted = null; // the target that is shown now
let pinned = null; // the target that was last clicked, tapped or focused

function listenToPointing() {
  const targetOf = (event) => event.target.closest?.("[data-panel]") ?? null;
  const pin = (target) => {
    pinned = target;
    highlight(target);
  };
  // Not "pointerover": that also fires when the keyboard scrolls the page under a resting mouse.
  document.addEventListener("pointermove", (event) => {
    if (event.pointerType === "touch") return;
    const target = targetOf(event) ?? pinned;
    if (target !== highlighted) highlight(target);
  });
  document.addEventListener("click", (event) => pin(targetOf(event)));
  document.addEventListener("focusin", (event) => pin(targetOf(event)));
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape") pin(null);
  });
}

function highlight(target) {
  clearHighlight();
  if (!target?.isConnected) return;
  highlighted = target;
  const section = target.closest("section");
  const panelIndex = Number(target.dataset.panel);
  if ("triplet" in target.dataset) {
    highlightTriplet(section, panelIndex, Number(target.dataset.triplet));
  } else {
    highlightRegion(section, panelIndex, Number(target.dataset.node));
  }
}

function clearHighlight() {
  const section = highlighted?.closest("section");
  highlighted = null;
  if (!section) return;
  for (const added of section.querySelectorAll(".label, .arrow")) added.remove();
  for (const element of section.querySelectorAll("li, figure, .mask")) {
    element.classList.remove("lit", "dimmed", "subject", "object", "region");
  }
}

function highlightTriplet(section, panelIndex, tripletIndex) {
  const view = new PanelView(section, panelIndex);
  const [subject, , object, , , counterpart] = view.panel.triplets[tripletIndex];
  view.showPair(subject, object);
  view.lightRow(`[data-triplet="${tripletIndex}"]`);
  if (!counterpart || !contentOf.get(section).details) return;

  const otherView = new PanelView(section, 1 - panelIndex);
  const [otherSubject, otherObject, otherTriplet] = counterpart;
  otherView.showPair(otherSubject, otherObject);
  otherView.lightRow(`[data-triplet="${otherTriplet}"]`);
}

function highlightRegion(section, panelIndex, node) {
  const view = new PanelView(section, panelIndex);
  view.showRegion(node);
  view.lightRow(`[data-node="${node}"]`);
  view.panel.triplets.forEach(([subject, , object], index) => {
    if (subject === node || object === node) view.lightRow(`[data-triplet="${index}"]`);
  });
}

// One figure of a section, with its list.
class PanelView {
  constructor(section, panelIndex) {
    const { photo, details } = contentOf.get(section);
    this.photo = photo;
    this.panel = panelIndex === 0 ? photo.panel : details.second_panel;
    this.regions = details?.drawing.regions[panelIndex] ?? [];
    this.figure = section.querySelectorAll("figure")[panelIndex];
    this.list = section.querySelectorAll(".list")[panelIndex];
  }

  lightRow(selector) {
    this.list.querySelector(selector)?.classList.add("lit");
  }

  showRegion(node) {
    this.figure.classList.add("dimmed");
    this.mark(this.regionOf(node), "region", true);
  }

  // A node is null where the other panel has nothing that corresponds.
  showPair(subject, object) {
    this.figure.classList.add("dimmed");
    const from = this.regionOf(subject);
    const to = this.regionOf(object);
    // The upper label goes above its point and the lower one below, so that they never meet.
    const isSubjectAbove = !from || !to || from.y <= to.y;
    this.mark(from, "subject", isSubjectAbove);
    this.mark(to, "object", !isSubjectAbove);
    if (from && to && from !== to) {
      const arrow = svg("line", { class: "arrow", x1: from.x, y1: from.y, x2: to.x, y2: to.y });
      this.figure.querySelector("svg").append(arrow);
    }
  }

  regionOf(node) {
    return this.regions.find((region) => region.node === node);
  }

  mark(region, role, isAbove) {
    if (!region) return;
    this.figure.querySelector(`.mask[data-node="${region.node}"]`).classList.add(role);
    const name = nodeName(this.panel, region.node);
    const label = html("div", { class: `label ${role}` });
    label.textContent = role === "region" ? name : `${role}: ${name}`;
    this.figure.append(label);
    this.place(label, region, isAbove);
  }

  // Put a label next to its region's centre, inside the figure and clear of an earlier label.
  place(label, region, isAbove) {
    const GAP = 8;
    const { clientWidth: width, clientHeight: height } = this.figure;
    const { offsetWidth: labelWidth, offsetHeight: labelHeight } = label;
    const x = (region.x / this.photo.width) * width;
    const y = (region.y / this.photo.height) * height;
    const wantedTop = isAbove ? y - GAP - labelHeight : y + GAP;
    let top = clamp(wantedTop, 0, height - labelHeight);

    // The figure's edge may have pushed the two labels together.
    const earlier = this.figure.querySelector(".label");
    const earlierBottom = earlier.offsetTop + earlier.offsetHeight;
    if (earlier !== label && top < earlierBottom && earlier.offsetTop < top + labelHeight) {
      const fitsBelow = earlierBottom + labelHeight <= height;
      top = fitsBelow ? earlierBottom : earlier.offsetTop - labelHeight;
    }
    label.style.top = `${top}px`;
    label.style.left = `${clamp(x - labelWidth / 2, 0, width - labelWidth)}px`;
  }
}

function clamp(value, low, high) {
  return Math.max(low, Math.min(value, high));
}
