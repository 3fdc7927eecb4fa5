"""The report, as text and in Chromium."""

import html
import os
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from cohort_fakes import make_numbered_volume, save_numbered_scan
from scan_files import save_scan
from spinezoo.analysis.annotations import Annotation
from spinezoo.cohort import job

MARKUP_NAME = '<b title="x">{{ 1 }} & #1? 100%'
ORDER = ["<i>empty", "doubtful", MARKUP_NAME, "clear"]
LOWER_DISC_COLOR, UPPER_DISC_COLOR, ANGLE_COLOR = (255, 176, 0), (86, 180, 233), (125, 255, 107)
# Returns the number of canvas pixels near an RGB color, and their mean position as fractions of the size.
FIND_COLOR = """color => {
  const canvas = document.querySelector("canvas");
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  let [count, x, y] = [0, 0, 0];
  for (let pixel = 0; pixel < data.length / 4; pixel++) {
    const [red, green, blue] = data.subarray(4 * pixel, 4 * pixel + 3);
    const [difference, expected] = [[red - green, green - blue], [color[0] - color[1], color[1] - color[2]]];
    const similarity = (difference[0] * expected[0] + difference[1] * expected[1]) / Math.hypot(...expected);
    if (similarity < 12 || similarity < 0.98 * Math.hypot(...difference)) continue;
    [count, x, y] = [count + 1, x + pixel % canvas.width, y + Math.floor(pixel / canvas.width)];
  }
  return { count, x: x / count / canvas.width, y: y / count / canvas.height };
}"""


@pytest.fixture
def report(fake, tmp_path, monkeypatch):
    def add_angle(result):
        # Two end plates behind and below the lower disc, which spans y = 32 to 54 and z = 10 to 16.
        lines = (((40, 30, 2), (40, 26, 2)), ((40, 30, 6), (40, 26, 7)))
        angle = Annotation("lumbar_lordosis_degrees", "angle", "sagittal", 14, (), lines)
        return replace(measure_result(result), annotations=[angle])

    measure_result = job.measure_result
    monkeypatch.setattr(job, "measure_result", add_angle)
    for name, number in [(MARKUP_NAME, 20), ("doubtful", 80)]:
        save_numbered_scan(fake.input / f"{name}.nii", number)
    save_scan(make_numbered_volume(5).reoriented("SPL"), fake.input / "clear.nii")
    (fake.input / "<i>empty.nii").touch()
    (fake.input / "<i>notes").touch()
    fake.output = tmp_path / "<i>out"
    return fake.run_cohort().report


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium") or shutil.which("google-chrome") or pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=os.path.realpath(executable), args=["--disable-gpu", "--disable-quic"]
        )


@pytest.fixture
def page(browser):
    """An offline page. A script error or a violation of the content security policy fails the test."""
    with browser.new_context(viewport={"width": 500, "height": 700}, offline=True) as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error.message))
        page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
        yield page
        assert errors == []


def test_cards_are_ranked_with_embedded_thumbnails(report):
    text = report.read_text("utf-8")
    assert [html.unescape(name) for name in re.findall("<h2>([^<]*)</h2>", text)] == ORDER
    assert re.findall(r'(?:src|href)="(.{5})', text) == ["data:"] * 3


def test_filters_in_browser(page, report):
    page.goto(report.as_uri())
    names = page.locator("h2:visible")
    expect(page).to_have_title("Discs in <i>out")
    expect(names).to_have_text(ORDER)
    assert page.locator("b, i").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    for tag, expected in (("uncertain", ["doubtful"]), ("failed", ["<i>empty"]), ("", ORDER)):
        page.select_option("[name=tag]", tag)
        expect(names).to_have_text(expected)
    page.fill("[name=search]", "CLEAR")
    expect(names).to_have_text(["clear"])
    expect(page.locator("[name=count]")).to_have_text("1 of 4 shown")


def test_viewer_in_browser(page, report):
    requested = []
    page.on("request", lambda request: request.url.endswith(".js") and requested.append(request.url))
    page.goto(report.as_uri())
    assert requested == []
    page.locator(".thumbnail").nth(1).click()
    position = page.locator("[name=position]")
    expect(position).to_have_text("9 / 16")
    expect(page.locator("#viewer-title")).to_have_text(MARKUP_NAME)
    assert len(requested) == 1

    # Superior is at the top, and posterior at the right.
    colors = (LOWER_DISC_COLOR, UPPER_DISC_COLOR, ANGLE_COLOR)
    lower, upper, angle = (page.evaluate(FIND_COLOR, color) for color in colors)
    assert upper["y"] < 0.4 and 0.7 < lower["y"] < angle["y"] and angle["x"] > lower["x"] + 0.1
    page.keyboard.press("n")
    expect(page.locator("#viewer-title")).to_have_text("clear")
    expect(page.locator("#message")).to_be_empty()
    in_other_axis_order = page.evaluate(FIND_COLOR, LOWER_DISC_COLOR)
    np.testing.assert_allclose([in_other_axis_order[k] for k in "xy"], [lower[k] for k in "xy"], atol=0.02)

    page.keyboard.press("o")
    assert page.evaluate(FIND_COLOR, LOWER_DISC_COLOR)["count"] == 0
    page.uncheck("[name=angles]")
    assert page.evaluate(FIND_COLOR, ANGLE_COLOR)["count"] == 0
    page.check("[name=overlay]")
    page.locator("canvas").hover()
    page.mouse.wheel(0, 100)
    expect(position).to_have_text("10 / 16")
    assert page.evaluate(FIND_COLOR, LOWER_DISC_COLOR)["count"] > 0
    page.fill("[name=slice]", "15")
    assert page.evaluate(FIND_COLOR, LOWER_DISC_COLOR)["count"] == 0
    page.select_option("[name=plane]", "coronal")
    expect(position).to_have_text("13 / 24")
    page.click("#close")
    expect(page.locator("#viewer")).to_be_hidden()


def test_viewer_without_records_directory(page, report, tmp_path):
    page.goto(report.copy_into(tmp_path).as_uri())
    page.locator(".thumbnail").first.click()
    expect(page.locator("#message")).to_contain_text("Keep report.html next to the records directory")
