// Which photos and rows the filters keep, and in what order. page.py describes the data.
//
// The filters look at a photo's first panel: the prediction or, on the error page, the truth.

const HIT = "hit";
const ANY_MISS = "any miss";

function splitWords(text) {
  return text.toLowerCase().split(/[\s_-]+/).filter(Boolean);
}

// A test of whether some word of a text starts with `word`. So "on" does not find "person".
// There are few distinct names, so each is tested only once.
function wordTest(word) {
  const known = new Map();
  return (text) => {
    let found = known.get(text);
    if (found === undefined) {
      found = splitWords(text).some((part) => part.startsWith(word));
      known.set(text, found);
    }
    return found;
  };
}

function nodeName(panel, node) {
  return `${panel.classes[node]} ${node + 1}`;
}

class Filter {
  // `values` holds the form's fields, by name.
  constructor(values) {
    this.values = values;
    this.wordTests = splitWords(values.words).map(wordTest);
    this.titlePart = values.photo.trim().toLowerCase();
    this.needsTriplet = Boolean(values.predicate || values.class || values.outcome);
    this.hidesRows = this.needsTriplet || this.wordTests.length > 0;
  }

  keepsTriplet(panel, triplet) {
    const [subject, predicate, object, , outcome] = triplet;
    const wanted = this.values;
    if (wanted.predicate && predicate !== wanted.predicate) return false;

    const hasClass = (node) => panel.classes[node] === wanted.class;
    if (wanted.class && !hasClass(subject) && !hasClass(object)) return false;

    const hasOutcome = wanted.outcome === ANY_MISS ? outcome !== HIT : outcome === wanted.outcome;
    if (wanted.outcome && !hasOutcome) return false;

    return this.wordTests.every(
      (test) => test(predicate) || nodeHas(panel, subject, test) || nodeHas(panel, object, test),
    );
  }

  keepsNode(panel, node) {
    return !this.needsTriplet && this.wordTests.every((test) => nodeHas(panel, node, test));
  }

  keepsLine([text]) {
    return !this.needsTriplet && this.wordTests.every((test) => test(text));
  }

  // The photos that match, and the number of their triplets that match, in all and by outcome.
  search(photos) {
    const result = { photos: [], numTriplets: 0, outcomes: new Map() };
    for (const photo of photos) {
      if (this.titlePart && !photo.title.toLowerCase().includes(this.titlePart)) continue;
      const panel = photo.panel;
      const triplets = panel.triplets.filter((triplet) => this.keepsTriplet(panel, triplet));
      if (this.hidesRows && triplets.length === 0 && !this.keepsOtherRow(panel)) continue;

      result.photos.push(photo);
      result.numTriplets += triplets.length;
      for (const [, , , , outcome] of triplets) {
        result.outcomes.set(outcome, (result.outcomes.get(outcome) ?? 0) + 1);
      }
    }
    if (this.values.order === "lowest") result.photos.sort((a, b) => a.recall - b.recall);
    if (this.values.order === "highest") result.photos.sort((a, b) => b.recall - a.recall);
    return result;
  }

  keepsOtherRow(panel) {
    return (
      panel.classes.some((_, node) => this.keepsNode(panel, node)) ||
      panel.lines.some((line) => this.keepsLine(line))
    );
  }
}

const numberTexts = [];

// Whether a node's class or its number passes a word's test.
function nodeHas(panel, node, test) {
  numberTexts[node] ??= String(node + 1);
  return test(panel.classes[node]) || test(numberTexts[node]);
}
