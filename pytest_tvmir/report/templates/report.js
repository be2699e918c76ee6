const search = document.getElementById("search");
const buttons = [...document.querySelectorAll("[data-filter]")];
const checks = [...document.querySelectorAll(".check")];
const texts = checks.map((check) => check.textContent.toLowerCase());

function show(verdict) {
  const query = search.value.trim().toLowerCase();
  for (const button of buttons) button.ariaPressed = String(button.dataset.filter === verdict);
  checks.forEach((check, index) => {
    check.hidden = !(["", check.dataset.verdict, check.dataset.effect].includes(verdict) && texts[index].includes(query));
  });
  const isFiltered = Boolean(verdict || query);
  for (const overview of document.querySelectorAll(".overview")) overview.hidden = isFiltered;
  const shown = checks.filter((check) => !check.hidden).length;
  document.getElementById("shown").textContent = isFiltered ? `${shown} of ${checks.length}` : "";
}

function openLinkedCheck() {
  const check = document.getElementById(location.hash.slice(1));
  if (!check) return;
  check.open = true;
  check.querySelector("summary").focus();
}

for (const button of buttons) button.addEventListener("click", () => show(button.dataset.filter));
search.addEventListener("input", () => show(buttons.find((b) => b.ariaPressed === "true").dataset.filter));
addEventListener("hashchange", openLinkedCheck);
addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== search) {
    event.preventDefault();
    search.focus();
  }
});
openLinkedCheck();
