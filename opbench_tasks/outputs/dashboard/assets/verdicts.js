// A case's change and its verdict, in words and signs.

const SIGNS = { slower: "▲ ", faster: "▼ ", suspect: "△ " };
const marksOf = (series) => Object.keys(series.marks ?? {});
const isWrong = (series) => marksOf(series).includes("another output");
const isStillSlower = (series) => (series.alerted.low ?? series.alerted.ratio) > 1;
const isConfirmedSlower = (series) => series.verdict === "slower" && series.confirmed;
// A case may have a confirmed slowdown and a suspect at once. The confirmed one is then shown first.
const isSuspect = (s) => !isConfirmedSlower(s) && (Boolean(s.suspect) || (s.verdict === "slower" && !s.accepted));
const needsALook = (series) => !series.accepted && (series.has_failed || marksOf(series).length > 0);

// Under an open alert a case is set against its last good build, and a suspect against what it seems slower than.
// Any other is set against this run's baseline.
const changeOf = (series) => series.alerted ?? ((isSuspect(series) && series.suspect?.change) || series.change);
const ratioOf = (series) => changeOf(series)?.ratio;

function tone(series) {
  if (series.alerted) return isStillSlower(series) ? "slower" : "";
  if (series.accepted || isWrong(series)) return "";
  return isSuspect(series) ? "suspect" : series.verdict in SIGNS ? series.verdict : "";
}

const changeInWords = (own, sign = "") => sign + named(own.kind, percent(own.ratio));
const change = (series) => (changeOf(series) ? changeInWords(changeOf(series), SIGNS[tone(series)]) : "");
const interval = (series) => between(changeOf(series)?.low, changeOf(series)?.high);
// The launch's change beside the kernel's, or the reverse. It is shown only if both have the same baseline.
const otherChanges = (series) => (ratioOf(series) === series.change?.ratio && series.other_changes) || [];

function verdictOnTime(series) {
  const suspect = series.suspect && (series.suspect.change ? "suspect slower" : "suspect failing");
  if (!series.verdict) return joined([suspect, `not in this run; last timed ${day(series.run_id)}`], ", ");
  if (series.alerted && series.verdict !== "slower") {
    return joined([isStillSlower(series) ? "still slower" : "inconclusive, under an alert", suspect], ", ");
  }
  if (suspect) return series.has_failed || isConfirmedSlower(series) ? `${series.verdict}, ${suspect}` : suspect;
  return series.verdict in SIGNS && !series.confirmed && !series.accepted ? `suspect ${series.verdict}` : series.verdict;
}

// Beside a mark, `same` or `faster` would read as good news, so they are left out.
function verdict(series) {
  const isGoodNews = series.verdict === "same" || (isWrong(series) && series.verdict === "faster");
  const isLeftOut = marksOf(series).length && isGoodNews && !series.alerted && !series.suspect;
  return joined([!isLeftOut && verdictOnTime(series), ...marksOf(series), series.accepted && "accepted"], ", ");
}

// Failures and wrong outputs come first, then confirmed slowdowns, other marks, suspects, and the rest.
function urgency(series) {
  if (!series.suspect && (!series.verdict || series.verdict === "skipped")) return null;
  const isConfirmed = series.alerted || isConfirmedSlower(series);
  const ranks = [series.has_failed || isWrong(series), isConfirmed, needsALook(series), isSuspect(series), true];
  return (series.accepted ? 0 : 100 * (4 - ranks.findIndex((applies) => applies))) + Math.log(ratioOf(series) ?? 1);
}
