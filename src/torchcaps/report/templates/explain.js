// A press on a picture gives its card the page's whole width, and another takes that back.
for (const button of document.querySelectorAll(".zoom")) {
  button.addEventListener("click", () => {
    const card = button.closest(".card");
    const enlarged = card.classList.toggle("enlarged");
    for (const one of card.querySelectorAll(".zoom")) one.ariaExpanded = enlarged;
    button.scrollIntoView({ block: "center" });
  });
}

// A volume's slider takes the layers of its pictures from the chosen slice.
for (const slider of document.querySelectorAll(".slices input")) {
  const label = slider.parentElement;
  slider.addEventListener("input", () => {
    const slice = label.querySelectorAll("i")[(slider.value - slider.min) / slider.step];
    label.previousElementSibling.style.cssText = slice.style.cssText;
    label.querySelector("output").value = slider.value;
  });
}

// A slider picks a column of its sweep's sheet of drawings.
for (const slider of document.querySelectorAll(".sliders input")) {
  const tile = slider.closest("label");
  slider.addEventListener("input", () => {
    const offset = slider.valueAsNumber;
    tile.style.setProperty("--step", Math.round((offset - slider.min) / slider.step));
    tile.querySelector("output").value = offset ? (offset > 0 ? "+" : "") + offset.toFixed(2) : "0";
  });
}

for (const button of document.querySelectorAll(".reset")) {
  button.addEventListener("click", () => {
    for (const slider of button.closest(".panel").querySelectorAll("input")) {
      slider.value = 0;
      slider.dispatchEvent(new Event("input"));
    }
  });
}

// A label's button colours the words of its text. A pointer or the arrow keys pick a word to read.
for (const text of document.querySelectorAll(".text[tabindex]")) {
  const words = [...text.querySelectorAll("span")];
  const choices = text.nextElementSibling;
  let picked = -1;
  const pick = (index) => {
    if (!words[index]) return;
    words[picked]?.classList.remove("picked");
    words[picked = index].classList.add("picked");
    const figures = choices.querySelector('[aria-pressed="true"]').dataset.figures.split(" ");
    choices.querySelector("output").value = `${words[index].textContent}: ${figures[index]}`;
  };
  for (const name of ["click", "mouseover"]) {
    text.addEventListener(name, (event) => pick(words.indexOf(event.target)));
  }
  text.addEventListener("focus", () => pick(Math.max(picked, 0)));
  text.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step) return;
    event.preventDefault();
    pick(picked + step);
    words[picked].scrollIntoView({ block: "nearest" });
  });
  for (const button of choices.querySelectorAll("button")) {
    button.addEventListener("click", () => {
      const shades = button.dataset.shades.split(" ");
      words.forEach((word, index) => word.style.setProperty("--shade", shades[index]));
      pick(picked);
    });
  }
}

// The list of mistakes follows two menus, which the links of the confusions set.
const list = document.querySelector("#mistakes");
if (list) {
  const STEP = 12;
  const [label, taken] = list.querySelectorAll("select");
  const more = list.querySelector("#more");
  const cards = [...list.querySelectorAll(".card")].map((card) => ({
    card,
    truth: card.dataset.true.split(" "),
    given: card.dataset.predicted.split(" "),
    wrong: card.classList.contains("mistaken"),
  }));
  let limit = STEP;
  const update = () => {
    const diagonal = label.value !== "" && label.value === taken.value;
    const matches = ({ truth, given, wrong }) =>
      (label.value === "" || truth.includes(label.value)) &&
      (taken.value === "" || given.includes(taken.value)) &&
      (diagonal || (wrong && (taken.value === "" || !truth.includes(taken.value))));
    let count = 0;
    for (const one of cards) one.card.hidden = !matches(one) || ++count > limit;
    const noun = diagonal ? "right answer" : "mistake";
    list.querySelector(".filter output").value = `${count} ${noun}${count === 1 ? "" : "s"} on this page`;
    more.hidden = count <= limit;
    more.textContent = `Show more (${count - limit} left)`;
  };
  const filter = (row, column) => {
    [label.value, taken.value, limit] = [row, column, STEP];
    update();
  };
  for (const menu of [label, taken]) {
    menu.addEventListener("change", () => filter(label.value, taken.value));
  }
  list.querySelector("#unfilter").addEventListener("click", () => filter("", ""));
  more.addEventListener("click", () => { limit += 4 * STEP; update(); });
  for (const link of document.querySelectorAll("a[data-label]")) {
    link.addEventListener("click", () => filter(link.dataset.label, link.dataset.taken));
  }
  update();
}
