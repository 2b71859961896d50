// The search. A case must match every word.

const searchWord = (text) => text.toLowerCase().replaceAll(/\s/g, "_");
const valuesOf = (field) => [...new Set(data.series.map((s) => searchWord(s[field] ?? "")))].filter((value) => value);
const fieldOf = (word) => word.match(/^(family|pool|device):(.*)/)?.slice(1) ?? [];

// Whatever the table says of a case can be searched for.
const searchText = (s) => (s.text ??= joined(
  [s.case_name, s.op, s.direction, s.pool, s.testbed, s.device, s.device !== "cpu" && "gpu", verdict(s), s.bound, s.limit?.resource], " ").toLowerCase());

function testFor(word) {
  const [field, value] = fieldOf(word);
  if (field === "device" && value === "gpu") return (s) => s.device !== "cpu";
  if (field) {
    const isWhole = valuesOf(field).includes(value);
    return (s) => (isWhole ? searchWord(s[field] ?? "") === value : searchWord(s[field] ?? "").includes(value));
  }
  const alerted = data.alerts.find((alert) => alert.alert_id === word);
  const ids = new Set(alerted?.series);
  if (alerted) return (s) => ids.has(s.id);
  // An operator's name finds that operator alone. With a * it is a part of a name like any other word.
  if (data.series.some((s) => s.op.toLowerCase() === word)) return (s) => s.op.toLowerCase() === word;
  const piece = word.replaceAll("*", "");
  const isFound = data.series.some((s) => searchText(s).includes(piece));
  const wanted = isFound ? piece : piece.replace(/(?<=...)s$/, ""); // The headline says "3 suspects".
  return (s) => searchText(s).includes(wanted);
}

const wordsOf = (query) => query.toLowerCase().split(/\s+/).filter((word) => word);

function matching(query) {
  const tests = wordsOf(query).map(testFor);
  return data.series.filter((s) => tests.every((test) => test(s)));
}

function whyNothingMatches(query) {
  const word = wordsOf(query).find((own) => !data.series.some(testFor(own)));
  const [field] = fieldOf(word ?? "");
  const help = field ? `A ${field} here is one of: ${valuesOf(field).join(", ")}.` : "Try an operator, a part of a name, a verdict or an alert's id.";
  return html("p", { class: "note" }, word ? `No case matches “${word}”. ${help}` : "No case matches all of these words.");
}
