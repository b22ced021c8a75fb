const rows = [...document.querySelectorAll(".cases tbody")];
const [filter, verdict, shown] = ["filter", "verdict", "shown"].map((id) => document.getElementById(id));

// A group's heading stands above each of its rows that does not follow another of them.
function showHeadings() {
  for (const table of document.querySelectorAll(".cases")) {
    let group = "";
    for (const row of [...table.tBodies].filter((row) => !row.hidden)) {
      if (row.dataset.group) row.rows[0].hidden = row.dataset.group === group;
      group = row.dataset.group;
    }
  }
}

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
  showHeadings();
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
  const cell = (row) => row.querySelector(".case").cells[heading.cellIndex];
  table.append(...[...table.tBodies].sort((a, b) => compare(cell(a), cell(b))));
  showHeadings();
}

filter.addEventListener("input", applyFilter);
verdict.addEventListener("change", applyFilter);
for (const heading of document.querySelectorAll(".cases th")) {
  heading.addEventListener("click", () => sortBy(heading));
}
applyFilter();
