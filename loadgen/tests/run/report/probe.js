// Measures the report in the frame, as the browser laid it out, and leaves what it found as the page's only text.
addEventListener("load", () => {
  const page = frames[0].document;
  const all = (selector) => [...page.querySelectorAll(selector)];
  const overlap = (a, b) => a.left < b.right - 1 && b.left < a.right - 1 && a.top < b.bottom - 2 && b.top < a.bottom - 2;
  const collisions = (selector) => {
    const boxes = all(selector).map((element) => [element.getBoundingClientRect(), element.textContent]);
    return boxes.flatMap(([a, one], i) => boxes.slice(0, i).filter(([b]) => overlap(a, b)).map(([, other]) => [one, other]));
  };
  const brightness = (colour) => colour.match(/[\d.]+/g).slice(0, 3).reduce((sum, part) => sum + part / 3, 0);
  const style = frames[0].getComputedStyle(page.body);
  const found = {
    sidewaysScroll: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    background: brightness(style.backgroundColor),
    ink: brightness(style.color),
    lines: all(".chart").map((chart) => chart.querySelector("polyline").getBoundingClientRect().width),
    smallestName: Math.min(99, ...all(".drawing .name").map((name) => name.getBoundingClientRect().height)),
    collisions: [".plot text", ".exchange > rect, .queue .name"].flatMap(collisions),
    marks: all(".drawing a").length,
    brokenLinks: all("a").filter((link) => !page.querySelector(link.getAttribute("href"))).length,
    active: all("script, img, iframe, link, object, [src], [onerror], [onload]").length,
    names: all(".drawing .name").map((name) => name.textContent),
  };
  // Encoded, so that printing the document changes none of it.
  document.body.textContent = [...new TextEncoder().encode(JSON.stringify(found))].join(" ");
});
