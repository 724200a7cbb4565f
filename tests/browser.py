"""Measures a page in Chromium."""

import html
import json
import re

from tools import run_tool

#: The page allows no script, so a frame around it does the measuring.
_INSPECTOR = """<iframe src="%(page)s" width="%(width)d" height="900"
style="color-scheme: %(scheme)s"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, all = selector => [...page.querySelectorAll(selector)];
  const texts = selector => all(selector).map(each => each.innerText ?? each.textContent);
  const box = element => element.getBoundingClientRect(), style = frames[0].getComputedStyle;
  const meet = (a, b) => a.left < b.right && b.left < a.right
    && a.top + 3 < b.bottom && b.top + 3 < a.bottom;
  const spills = (a, b) => a.left < b.left - 1 || a.right > b.right + 1;
  const labels = all("svg text");
  document.querySelector("pre").textContent = JSON.stringify({
    foreign: all("img, script, link, [src], [href]").length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    clashes: labels.filter(a => spills(box(a), box(a.closest("svg")))
      || labels.some(b => a != b && meet(box(a), box(b)))).map(label => label.textContent),
    %(questions)s
  });
};
</script>"""


def chromium(folder, *arguments):
    return run_tool(
        "chromium",
        "--headless",
        "--no-sandbox",  # Root must, and so must anyone whose copy was only unpacked.
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--allow-file-access-from-files",
        f"--user-data-dir={folder / 'profile'}",
        *arguments,
    ).stdout


def inspect(page, width, scheme="light", **questions):
    """The value of each JavaScript expression. The page must load nothing, and fit its window."""
    asked = "".join(f"{name}: {expression}," for name, expression in questions.items())
    inspector = page.with_name("inspector.html")
    fields = {"page": page.name, "width": width, "scheme": scheme, "questions": asked}
    inspector.write_text(_INSPECTOR % fields)
    document = chromium(page.parent, "--dump-dom", inspector.as_uri())
    seen = json.loads(html.unescape(re.search("<pre>(.*?)</pre>", document)[1]))
    assert (seen["foreign"], seen["overflow"], seen["clashes"]) == (0, 0, [])
    return seen
