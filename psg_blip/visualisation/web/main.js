// Reads the data, and shows one page of the photos that match the filters.
//
// The filters and the page number live in the address, after "#". So going back, reloading and
// bookmarking all keep them, and the browser then restores the scroll position.

const PHOTOS_PER_PAGE = 20;
const form = document.querySelector("form");
const pageInput = document.querySelector("#page-number");

let settings;
let photos;
let pageNumber = 1;

document.addEventListener("DOMContentLoaded", () => {
  const data = document.querySelector("#data");
  const lines = data.textContent.trim().split("\n");
  data.remove(); // to free its memory
  [settings, ...photos] = lines.map((line) => JSON.parse(line));

  document.title = settings.title;
  document.querySelector("h1").textContent = settings.title;
  document.body.classList.toggle("errors", isErrorPage());
  if (isErrorPage()) fillMenus();
  listenToControls();
  listenToPointing();
  readAddress();
});

function isErrorPage() {
  return settings.outcomes.length > 0;
}

function fillMenus() {
  const predicates = new Set();
  const classes = new Set();
  for (const { panel: truth } of photos) {
    for (const [subject, predicate, object] of truth.triplets) {
      predicates.add(predicate);
      classes.add(truth.classes[subject]);
      classes.add(truth.classes[object]);
    }
  }
  const sorted = (names) => [...names].sort(new Intl.Collator().compare);
  fillMenu("predicate", sorted(predicates));
  fillMenu("class", sorted(classes));
  fillMenu("outcome", [ANY_MISS, ...settings.outcomes]);
}

function fillMenu(name, choices) {
  const options = choices.map((choice) => new Option(choice, choice));
  form.elements[name].append(new Option("all", ""), ...options);
}

function listenToControls() {
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", () => goToPage(1));
  document.querySelector("#no-match button").addEventListener("click", () => {
    form.reset();
    form.elements.words.focus();
    goToPage(1);
  });

  const turnTo = (number) => {
    goToPage(number);
    document.querySelector("main [tabindex]")?.focus({ preventScroll: true });
    highlight(null);
  };
  document.querySelector("#previous").addEventListener("click", () => turnTo(pageNumber - 1));
  document.querySelector("#next").addEventListener("click", () => turnTo(pageNumber + 1));
  pageInput.addEventListener("change", () => turnTo(Number(pageInput.value)));
  window.addEventListener("hashchange", readAddress);

  const header = document.querySelector("header");
  new ResizeObserver(() => {
    document.body.style.setProperty("--header-height", `${header.offsetHeight}px`);
  }).observe(header);
}

function readAddress() {
  const stored = new URLSearchParams(location.hash.slice(1));
  for (const field of form.elements) field.value = stored.get(field.name) ?? "";
  showPage(Number(stored.get("page")));
}

function writeAddress() {
  const filled = [...form.elements].filter((field) => field.value);
  const stored = new URLSearchParams(filled.map((field) => [field.name, field.value]));
  if (pageNumber > 1) stored.set("page", pageNumber);
  history.replaceState(null, "", `#${stored}`);
}

function goToPage(number) {
  showPage(number);
  writeAddress();
  window.scrollTo(0, 0);
}

function showPage(number) {
  const values = [...form.elements].map((field) => [field.name, field.value]);
  const filter = new Filter(Object.fromEntries(values));
  const found = filter.search(photos);
  const pageCount = Math.ceil(found.photos.length / PHOTOS_PER_PAGE);
  pageNumber = clamp(Math.floor(number) || 1, 1, pageCount);

  const first = (pageNumber - 1) * PHOTOS_PER_PAGE;
  const shown = found.photos.slice(first, first + PHOTOS_PER_PAGE);
  detailsLoader.disconnect();
  const sections = shown.map((photo) => buildSection(photo, filter));
  document.querySelector("main").replaceChildren(...sections);
  showCounts(found);
  showPager(pageCount);
}

function showCounts(found) {
  const format = new Intl.NumberFormat("en").format;
  const counted = (count, noun) => `${format(count)} ${noun}${count === 1 ? "" : "s"}`;
  const kind = isErrorPage() ? "true triplet" : "triplet";
  const triplets = counted(found.numTriplets, kind);
  const allPhotos = counted(photos.length, "photo");
  document.querySelector("#count").textContent =
    `${format(found.photos.length)} of ${allPhotos}, ${triplets}`;

  const occurring = settings.outcomes.filter((outcome) => found.outcomes.has(outcome));
  const counts = occurring.map((outcome) => `${outcome}: ${format(found.outcomes.get(outcome))}`);
  document.querySelector("#outcomes").textContent = counts.join(" · ");
  document.querySelector("#no-match").hidden = found.photos.length > 0 || photos.length === 0;
}

function showPager(pageCount) {
  document.querySelector("nav").hidden = pageCount <= 1;
  document.querySelector("#previous").disabled = pageNumber === 1;
  document.querySelector("#next").disabled = pageNumber === pageCount;
  document.querySelector("#page-count").textContent = pageCount;
  pageInput.max = pageCount;
  pageInput.value = pageNumber;
}
