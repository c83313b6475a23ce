// The page reads whole without this. It adds sorting, copying, and curves that can be switched.
"use strict";

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// A cell's first number; null for "missing" or a dash. Passes that grow with the tasks, T, exceed any number.
function numberIn(text) {
  const found = text.replaceAll(",", "").replaceAll("−", "-").match(/-?\d+(\.\d+)?(e-?\d+)?/);
  const number = found && Number(found[0]);
  return /^T\b/.test(text) ? 1e9 + number : number;
}

// A click sorts by the column, the next reverses that, and the third restores the table.
function makeSortable(table) {
  const headings = [...[...table.tHead.rows].at(-1).cells];
  const original = [...table.tBodies].map((body) => body.cloneNode(true));

  function sort(heading) {
    const isNumeric = heading.classList.contains("number");
    const orders = isNumeric ? [null, "descending", "ascending"] : [null, "ascending", "descending"];
    const order = orders[(orders.indexOf(heading.getAttribute("aria-sort")) + 1) % orders.length];
    headings.forEach((each) => each.removeAttribute("aria-sort"));
    const bodies = original.map((body) => body.cloneNode(true));
    if (order === null) return table.replaceChildren(table.tHead, ...bodies);

    heading.setAttribute("aria-sort", order);
    const sign = order === "ascending" ? 1 : -1;
    const rows = bodies.flatMap((body) => [...body.rows]).filter((row) => row.querySelector("td"));
    rows.sort((...pair) => {
      const texts = pair.map((row) => row.cells[heading.cellIndex].textContent);
      const [first, second] = isNumeric ? texts.map(numberIn) : [null, null];
      if (first === null && second === null) return sign * texts[0].localeCompare(texts[1], "en", { numeric: true });
      if (first === null || second === null) return first === null ? 1 : -1;
      return sign * (first - second);
    });
    table.replaceChildren(table.tHead, element("tbody", {}, ...rows));
  }

  for (const heading of headings) {
    heading.append(element("button", { onclick: () => sort(heading) }, ...heading.childNodes));
  }
}

function addCopyButton(details) {
  const source = details.querySelector("pre");
  const button = element("button", {}, "Copy LaTeX");
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(source.textContent);
      button.textContent = "Copied";
    } catch {
      details.open = true; // A page that is served over plain HTTP may not write to the clipboard.
      getSelection().selectAllChildren(source);
      button.textContent = "Selected: press Ctrl+C";
    }
  };
  button.onblur = () => (button.textContent = "Copy LaTeX");
  details.before(button);
}

// Plotly reads tags in any text.
function escaped(text) {
  return element("span", {}, text).innerHTML;
}

function drawCurves(figure) {
  const { title, unit, seen, lines } = JSON.parse(figure.dataset.chart);
  const chart = element("div", { className: "chart" });
  const switches = lines.map((line, place) => {
    const box = element("input", { type: "checkbox", checked: line.isOn });
    box.onchange = () => Plotly.restyle(chart, { visible: box.checked }, [place]);
    const label = element("label", {}, box, line.name);
    label.style.borderColor = line.colour;
    return label;
  });
  figure.querySelector("img").replaceWith(element("h3", {}, title), chart, element("div", { className: "switches" }, ...switches));
  figure.querySelector("figcaption").textContent = "Mean over seeds. Tick a method to show its curve.";
  const traces = lines.map((line) => ({
    x: seen,
    y: line.top1,
    name: escaped(line.name),
    visible: line.isOn,
    mode: "lines+markers",
    line: { color: line.colour },
  }));
  const layout = {
    showlegend: false,
    hovermode: "x unified",
    hoverlabel: { namelength: -1 },
    margin: { l: 50, r: 10, t: 10, b: 45 },
    xaxis: { title: { text: `${unit} seen` }, tickvals: seen.length <= 10 ? seen : undefined, fixedrange: true },
    yaxis: { title: { text: "Top-1 accuracy (%)" }, fixedrange: true },
  };
  Plotly.newPlot(chart, traces, layout, { responsive: true, displayModeBar: false });
}

function unfoldTarget() {
  const target = document.getElementById(location.hash.slice(1));
  if (target instanceof HTMLDetailsElement) target.open = true;
}

document.querySelectorAll("table").forEach(makeSortable);
document.querySelectorAll("details.latex").forEach(addCopyButton);
document.querySelectorAll("figure[data-chart]").forEach(drawCurves);
addEventListener("hashchange", unfoldTarget);
unfoldTarget();
