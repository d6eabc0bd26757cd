// A slider picks a column of its sweep's sheet of drawings.
for (const slider of document.querySelectorAll(".sliders input")) {
  const tile = slider.closest("label");
  slider.addEventListener("input", () => {
    const offset = slider.valueAsNumber;
    tile.style.setProperty("--step", Math.round((offset - slider.min) / slider.step));
    tile.querySelector("output").value = offset ? (offset > 0 ? "+" : "") + offset.toFixed(2) : "0";
  });
}

// A label's button shades the words of its text.
for (const button of document.querySelectorAll("button[data-shades]")) {
  button.addEventListener("click", () => {
    const shades = button.dataset.shades.split(" ");
    const strengths = button.dataset.strengths.split(" ");
    button.closest(".card").querySelectorAll(".text span").forEach((word, index) => {
      word.style.setProperty("--shade", shades[index]);
      word.title = strengths[index] + "%";
    });
  });
}
