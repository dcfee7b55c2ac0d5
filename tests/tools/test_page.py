import jax.numpy as jnp
import networks
from browser import opened
from support import sample

import ttweave


def test_layers_unfold_and_the_chart_leads_to_its_calls(tmp_path):
    model = networks.decoder(jnp.bfloat16, 5)
    ttweave.compile(model, sample((1, 32, 128), jnp.bfloat16)).save(tmp_path / "model.ttnn")
    report = ttweave.inspect(tmp_path / "model.ttnn")
    report.save_html(tmp_path / "page.html")
    calls, peak = len(report.steps), max(step.l1 for step in report.steps)
    with opened(tmp_path / "page.html") as page:
        shown = page.locator(".call[id]:visible")
        assert page.locator(".call[id]").count() == calls
        assert shown.count() < calls / 2

        attention = shown.filter(has_text="generic attend").first
        assert "exponential" in attention.inner_text()
        assert attention.locator("circle").is_visible()
        assert page.evaluate(
            "[...document.querySelectorAll('.call > span:not(.flow)')]"
            ".every(cell => cell.scrollWidth <= cell.clientWidth)"
        )

        chart = page.locator("svg.L1")
        heights = chart.locator("rect").evaluate_all(
            "bars => bars.map(bar => bar.getBoundingClientRect().height)"
        )
        sizes = [step.l1 for step in report.steps if step.l1]
        for height, size in zip(heights, sizes, strict=True):
            assert abs(height - max(heights) * size / peak) < 0.5
        assert page.locator("svg.DRAM rect").count() > 0
        assert page.locator("svg.Calls rect").count() == sum(t.seconds > 0 for t in report.times)
        total, limit = (
            sum(bar.bounding_box()["width"] for bar in chart.locator("rect").all())
            for chart in page.locator("svg.total").all()
        )
        assert abs(limit - total * report.limit.seconds / report.seconds) < 1

        hidden = page.locator("details .call").last.get_attribute("id")
        assert not page.locator(f"#{hidden}").is_visible()
        chart.locator(f'a[href="#{hidden}"] rect').click()
        page.locator(f"#{hidden}").wait_for(state="visible")
        for summary in page.locator("details:not([open]) summary").all():
            summary.click()
        assert shown.count() == calls
