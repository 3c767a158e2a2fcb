// Filters the table of packages as the reader types. A link can start a search with `#search=WORDS`.
const box = document.getElementById("search");
const shown = document.getElementById("shown");
const rows = [...document.querySelectorAll("#packages tbody tr")].map((row) => [
  row,
  `${row.textContent} ${row.dataset.purl}`.toLowerCase(),
]);

function filter() {
  const words = box.value.toLowerCase().split(/\s+/);
  for (const [row, text] of rows) row.hidden = !words.every((word) => text.includes(word));
  shown.textContent = `${rows.filter(([row]) => !row.hidden).length} of ${rows.length} shown`;
}

// The box is absent when the report has no table of packages. It starts hidden, in case scripts are turned off.
if (box) {
  box.hidden = false;
  box.value = new URLSearchParams(location.hash.slice(1)).get("search") ?? "";
  box.addEventListener("input", filter);
  filter();
}
