import pytest

from tests.examples import ROOT, script

PAGES = [page for page in [*ROOT.glob("README.md"), *ROOT.glob("docs/*.md")] if script(page)]


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_the_examples_of_a_page_run_from_top_to_bottom(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile(script(page), str(page), "exec"), {"__name__": "__main__"})


def test_a_failing_example_is_reported_at_its_line(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("Text\n```python\na = 0\n```\n\n```sh\nls\n```\n```python\n1 / a\n```\n")
    with pytest.raises(ZeroDivisionError) as failure:
        exec(script(page), {})
    assert failure.traceback[-1].lineno + 1 == 10
