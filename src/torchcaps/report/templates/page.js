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
