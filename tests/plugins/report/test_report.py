import json
import re
import shutil
import sys

import numpy as np
import pytest

import mlc
from mlc_report import timing
from support.command_line import run_mlc
from support.debugging import IMAGE, chain, convolutions, saved, squares
from support.onnx_kit import model_of

PAIR = {"x": np.float32([2, -1])}


@pytest.fixture(autouse=True)
def brief_timing(monkeypatch):
    monkeypatch.setattr(timing, "MOST_RUNS", 3)
    monkeypatch.setattr(timing, "STREAM", (256, 256))


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a model's report with no network. It must ask for nothing else, and log no error."""
    page, events = browser.new_page(offline=True), []
    for event in ("pageerror", "console", "request", "dialog"):
        page.on(event, lambda item: events.append(getattr(item, "url", item)))

    def open_report(model, feed, *flags):
        page.goto(written(tmp_path, model, feed, *flags).as_uri())
        return page

    yield open_report
    page.close()
    assert events == [(tmp_path / "report.html").as_uri()]


def written(folder, model, feed, *flags):
    done = run_mlc("report", *saved(folder, model, feed), "-o", folder / "report.html", *flags)
    assert done.status == 0, done.err
    return folder / "report.html"


def facts_of(path):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', path.read_text())[1])


def test_run_prints_the_slowest_kernels(tmp_path, backend):
    model = saved(tmp_path, convolutions(), IMAGE)
    done = run_mlc("run", *model, "--profile", "--backend", backend)
    steps = mlc.compile(convolutions(), backend).plan(IMAGE).steps
    rows = re.findall(r"^ +(\d+) +(\S+) +\S+% +(\S+) +([\d,]+) .*\n +(.*)", done.out, re.MULTILINE)
    assert sorted(int(row[0]) for row in rows) == list(range(len(steps)))
    times = [float(row[1]) for row in rows]
    assert times == sorted(times, reverse=True)
    for index, ms, speed, size, sources in rows:
        step = steps[int(index)]
        assert size == f"{step.bytes:,}" and sources.startswith(", ".join(step.sources))
        assert (float(speed) - 0.05) * (float(ms) - 0.0005) <= step.flops / 1e6 + 1e-4
        assert (float(speed) + 0.05) * (float(ms) + 0.0005) >= step.flops / 1e6
    assert (
        f"{len(steps) - 1} more kernels"
        in run_mlc("profile", *model, "--top", 1, "--backend", backend).out
    )


def test_stops_are_ranked_by_cost(tmp_path, backend):
    model = model_of(
        """(float[64, 32] x) => (float[1, 1] y) {
        fork = Exp(x) [sum] total = Add(fork, fork) joined = Mul(total, fork)
        [largest] most = ReduceMax(joined, last) [total] y = ReduceSum(most) }""",
        last=np.int64([1]),
    )
    path = written(tmp_path, model, {"x": np.ones((64, 32), np.float32)}, "--backend", backend)
    stops = {stop["tensor"]: stop for stop in facts_of(path)["stops"]}
    costs = [(name, stop["bytes"]) for name, stop in stops.items()]
    assert costs == [("most", 256), ("y", 4), ("fork", 0)]
    [(reason, why)] = stops["most"]["edges"]
    assert reason == "axes" and "total" in why and stops["fork"]["fork"]


def test_what_is_no_page_is_not_overwritten(tmp_path):
    model = saved(tmp_path, chain(["y"]), PAIR)
    assert run_mlc("report", *model, "-o", model[0]).status == 1
    assert run_mlc("report", *model, "-o", model[2]).status == 1
    assert list(mlc.load(model[0]).outputs) == ["y"]


def test_the_page_shows_every_kernel(opened, backend):
    page = opened(convolutions(), IMAGE, "--backend", backend)
    steps = mlc.compile(convolutions(), backend).plan(IMAGE).steps
    for marks in ("#time rect", "#memory rect", "#kernels tbody tr"):
        assert page.locator(marks).count() == len(steps)
    assert page.locator("#roofline circle").count() == sum(step.flops > 0 for step in steps)
    for index, step in enumerate(steps):
        page.click(f"#kernels tr[data-kernel='{index}']")
        assert page.text_content("#detail pre") == step.code
        assert all(name in page.inner_text("#detail") for name in step.sources)
        assert page.get_attribute("#time .chosen", "data-kernel") == str(index)
    page.click("#kernels th:text('#')")
    numbers = page.locator("#kernels td:first-child").all_inner_texts()
    assert numbers == [str(index) for index in range(len(steps))]
    page.fill("#filter", "SILU")
    matching = sum("silu" in step.sources for step in steps)
    assert 0 < page.locator("#kernels tbody tr:visible").count() == matching
    page.fill("#filter", "")
    page.click("#show-stops")
    assert page.is_hidden("#kernels") and "output stop" in page.inner_text("#stops")


def test_a_click_leads_from_a_kernel_to_its_nodes_and_back(opened, backend):
    page = opened(convolutions(), IMAGE, "--backend", backend)
    steps = mlc.compile(convolutions(), backend).plan(IMAGE).steps
    for index, step in enumerate(steps):
        page.click(f"#kernels tr[data-kernel='{index}']")
        shown = " ".join(page.locator("#graph .chosen").all_text_contents()).split()
        assert shown and set(step.ops) <= set(shown)
    boxes = page.locator("#graph [data-kernels]")
    for box in boxes.all():
        box.click()
        chosen = page.get_attribute("#time .chosen", "data-kernel")
        assert chosen in box.get_attribute("data-kernels").split(",")
    fills = boxes.locator("path").evaluate_all("all => all.map(p => p.getAttribute('fill'))")
    assert "#ff7a45" in fills and len(set(fills)) > 1  # the slowest has the full colour


def test_without_graphviz_the_page_says_what_to_install(opened, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    page = opened(chain(["y"]), PAIR)
    assert "mlc[pictures]" in page.inner_text("#caption") and page.locator("#time rect").count()


def test_names_stay_text_in_the_page(opened):
    names = ["</script><script>alert(1)</script>", "<img src=x onerror=alert(1)>", "<!-- $style"]
    page = opened(chain(names), PAIR, "--backend", "numpy")
    assert all(name in page.inner_text("#detail") for name in names)
    assert page.locator("img").count() == 0


@pytest.mark.parametrize("model", [squares(), model_of("(float[2] x) => (float[2] x) {}")])
def test_a_plan_with_no_compiled_kernel_has_a_page(opened, model):
    page = opened(model, PAIR)
    assert "Time" in page.inner_text("#totals")
    assert not re.search("NaN|undefined|Infinity|null", page.inner_text("body"))


def test_a_quantised_result_shows_what_it_stands_for(tmp_path):
    text = "(float[2] x) => (uint8[2] q) { q = QuantizeLinear(x, step, zero) }"
    model = model_of(text, step=np.float32(0.5), zero=np.uint8(100))
    (kernel,) = facts_of(written(tmp_path, model, PAIR))["kernels"]
    assert kernel["reals"] == [["q", "0.5 * (q - 100), from -50 to 77.5"]]
