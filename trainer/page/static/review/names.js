// From typed text to the labels that it may mean.

const WORDS = { unknown: "cannot tell" };
const OTHER_WORDS = { human: "person", people: "person", empty: "blank", nothing: "blank" };
const ALWAYS = ["blank", "person", "vehicle", "unknown"];
const BETWEEN_NAMES = /[+,;&|]| and /;

export const NO_PERSON = "no person";
export const inWords = (names) => names.map((name) => WORDS[name] ?? name).join(" + ");

const plain = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").replace(/[\s_]+/g, " ").trim().toLowerCase();
const spelling = (name) => plain(inWords([name]));
const isSpelledBy = (name, typed) => [typed, OTHER_WORDS[typed]].includes(name) || spelling(name) === typed;

// The number of letters to add, drop, change or swap, to turn one text into the other.
function slips(one, other) {
  const cost = [...Array(one.length + 1)].map((_, i) => [...Array(other.length + 1)].map((_, j) => i + j));
  for (let i = 1; i <= one.length; i++) {
    for (let j = 1; j <= other.length; j++) {
      const isSwap = i > 1 && j > 1 && one[i - 1] === other[j - 2] && one[i - 2] === other[j - 1];
      const changed = isSwap ? cost[i - 2][j - 2] + 1 : cost[i - 1][j - 1] + (one[i - 1] !== other[j - 1]);
      cost[i][j] = Math.min(changed, cost[i - 1][j] + 1, cost[i][j - 1] + 1);
    }
  }
  return cost[one.length][other.length];
}

// The known names that a text is, or begins a word of, or else is one slip from. The likeliest comes first.
function matching(text, known) {
  const typed = plain(text);
  const same = known.filter((name) => isSpelledBy(name, typed));
  const begun = known.filter((name) => ` ${spelling(name).replaceAll("-", " ")}`.includes(` ${typed.replaceAll("-", " ")}`));
  const near = known.filter((name) => typed.length > 3 && slips(spelling(name), typed) === 1);
  return [...new Set([...same, ...begun, ...near])];
}

// Each choice has its `names`, and those of them that are `new`.
export function choicesFor(text, species) {
  const known = [...species, ...ALWAYS];
  // A known name may hold a comma, as in "Deer, Mule".
  const parts = text.split("+")
    .flatMap((part) => (matching(part, known).length ? [part] : part.split(BETWEEN_NAMES)))
    .map((part) => part.trim())
    .filter(Boolean);
  if (!parts.length) return [];
  const last = parts.pop();
  const earlier = parts.map((part) => matching(part, known)[0] ?? part);
  const endings = matching(last, known);
  if (!endings.some((name) => isSpelledBy(name, plain(last)))) endings.push(last);
  return endings.map((ending) => {
    const names = [...new Set([...earlier, ending])];
    return { names, new: names.filter((name) => !known.includes(name)) };
  });
}
