"""A job's table, after a real map."""

import csv

from playwright.sync_api import expect

import swarm
from swarm.testing import run_inline

FOLDER = "/data/projects/shared/experiments/2031/raw/sensors/north-field/station"


def square(n: int) -> int:
    if n == 13:
        raise ValueError("unlucky")
    return n * n


def mapped(board, function, inputs, **options):
    app = swarm.App(board)
    job = app.task(function).map(inputs, job="job", **options)
    run_inline(board, app.handlers())
    return job


def test_a_map_is_read_sorted_filtered_and_saved(live_board, page, visit):
    mapped(live_board, square, range(300))
    visit()
    expect(page.locator("#tasks li .line").first).to_have_text("n=299→ 89401")
    page.fill("#tasks [type=search]", "n=42")
    expect(page.locator("#tasks .name")).to_have_text(["n=42"])
    page.click("#jobs a[title=job]")
    rows = page.locator("#table tbody tr")
    expect(page.locator("#table th")).to_have_text(["n", "result", "Status", "Time", "Error"])
    expect(rows.nth(13)).to_contain_text("ValueError: unlucky")
    expect(page.locator("#table tr.failed td").first).to_have_text("13")
    page.click("#table th >> text=result")
    page.click("#table th[aria-sort] >> text=result")
    expect(rows.first.locator("td")).to_contain_text(["299", "89401", "Completed"])
    expect(page.locator("#table th").last).to_have_text("Error")
    page.click("#table >> text=Next →")
    page.reload()
    expect(rows.first.locator("td").first).to_have_text("274")

    page.get_by_label("Filter rows").fill("49")
    expect(rows.locator("td:first-child")).to_have_text(["49", "7"])
    with page.expect_download() as download:
        page.click("text=Download CSV")
    with open(download.value.path(), encoding="utf-8-sig", newline="") as file:
        assert [row[:2] for row in csv.reader(file)] == [
            ["n", "result"],
            ["49", "2401"],
            ["7", "49"],
        ]
    assert download.value.suggested_filename == "job.csv"
    rows.last.get_by_text("7", exact=True).click()
    expect(page.locator("[data-key=Result] pre")).to_have_text("49")


def test_long_values_show_the_part_that_differs(live_board, page, visit):
    def size(path: str) -> int:
        return len(path)

    mapped(live_board, size, [f"{FOLDER}-{n:02}/readings.csv" for n in range(20)])
    visit(parent="job")
    for place in ("#table td:first-child a", "#tasks .name"):
        cells = page.locator(place)
        expect(cells).to_have_count(20)
        assert len(set(cells.all_inner_texts())) == 20
        assert cells.evaluate_all("cells => cells.every(c => c.scrollWidth <= c.clientWidth)")
