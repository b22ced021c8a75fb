const rows = [...document.querySelectorAll(".cases tbody")];
const [filter, verdict, shown] = ["filter", "verdict", "shown"].map((id) => document.getElementById(id));

function applyFilter() {
  const words = filter.value.toLowerCase().split(/[\s*]+/);
  for (const row of rows) {
    const name = row.dataset.name.toLowerCase();
    const wanted = !verdict.value || row.dataset.verdict === verdict.value;
    row.hidden = !(wanted && words.every((word) => name.includes(word)));
  }
  if (filter.value || verdict.value) {
    for (const folded of document.querySelectorAll(".rest")) folded.open = true;
  }
  shown.value = `${rows.filter((row) => !row.hidden).length} of ${rows.length} rows`;
}

function sortBy(heading) {
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const table = heading.closest("table");
  const collator = new Intl.Collator("en", { numeric: true });
  const compare = (a, b) => {
    const [x, y] = [a.dataset.number, b.dataset.number];
    if (x === undefined) return sign * collator.compare(a.textContent, b.textContent);
    return x && y ? sign * (x - y) : !x - !y; // rows with no figure go last either way
  };
  const cell = (row) => row.rows[0].cells[heading.cellIndex];
  table.append(...[...table.tBodies].sort((a, b) => compare(cell(a), cell(b))));
}

filter.addEventListener("input", applyFilter);
verdict.addEventListener("change", applyFilter);
for (const heading of document.querySelectorAll(".cases th")) {
  heading.addEventListener("click", () => sortBy(heading));
}
applyFilter();
