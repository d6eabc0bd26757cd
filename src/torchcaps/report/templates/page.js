"use strict";

const menu = document.querySelector("nav");
for (const section of document.querySelectorAll("section[data-name]")) {
  const link = document.createElement("a");
  link.href = "#" + section.id;
  link.textContent = section.dataset.name;
  menu.append(link);
}
menu.hidden = menu.children.length < 2;

// Of the buttons in a .choices one is pressed. Pressing the nth shows the nth .panel beside it.
for (const group of document.querySelectorAll(".choices")) {
  const buttons = [...group.querySelectorAll("button")];
  const panels = group.parentElement.querySelectorAll(":scope > .panel");
  buttons.forEach((button, chosen) => button.addEventListener("click", () => {
    buttons.forEach((other, index) => other.setAttribute("aria-pressed", index === chosen));
    panels.forEach((panel, index) => { panel.hidden = index !== chosen; });
  }));
}

// A heading sorts its table, and a second press turns it round. Blanks stay at the end.
for (const heading of document.querySelectorAll(".sorts thead th")) {
  const button = document.createElement("button");
  button.append(...heading.childNodes);
  heading.append(button);
  heading.addEventListener("click", () => {
    const body = heading.closest("table").tBodies[0];
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    const text = (row) => row.cells[heading.cellIndex].textContent;
    const number = (row) => parseFloat(text(row).replaceAll(",", ""));
    const order = heading.classList.contains("name")
      ? (a, b) => sign * text(a).localeCompare(text(b), undefined, { numeric: true })
      : (a, b) => isNaN(number(a)) - isNaN(number(b)) || sign * (number(a) - number(b)) || 0;
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    body.append(...[...body.rows].sort(order));
  });
}
