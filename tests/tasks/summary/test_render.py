from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from opbench_tasks.base.document import Link, Quoted, Section, Summary
from opbench_tasks.summary.html import as_html
from opbench_tasks.summary.render import markdown_table, text_table


@given(st.text(st.sampled_from("`|\\<>[]()*_#!@& \n\r\x1b\u202eab"), max_size=20))
def test_a_users_text_stays_text(text):
    rows = [[Quoted(f"x{text}"), "last"]]
    tokens = MarkdownIt().enable("table").parse(markdown_table(["a", "b"], rows))
    *_, cell, last = (token for token in tokens if token.type == "inline")
    assert [child.type for child in cell.children] == ["code_inline"]
    assert last.content == "last"
    assert text_table(["a", "b"], rows).replace("\n", "", 1).isprintable()


def test_the_whole_html_of_a_summary():
    item = [("An ", Quoted("<b>")), ("See ", Link("https://example.org/a"))]
    table = Section("Table", ["case"], [[Quoted("a\nb")], ["1 & 2"]], left_out=3)
    summary = Summary("Head", [("Fact",)], [Section("List", items=[item]), table], [("End",)])
    assert as_html(summary).replace("\n", "") == (
        "<h1>Head</h1><ul><li>Fact</li></ul><h2>List</h2><h3>An <code>&lt;b&gt;</code></h3>"
        '<ul><li>See <a href="https://example.org/a">https://example.org/a</a></li></ul>'
        '<h2>Table</h2><table cellpadding="4"><tr><th align="left">case</th></tr>'
        "<tr><td><code>a b</code></td></tr><tr><td>1 &amp; 2</td></tr></table>"
        "<p>and 3 more</p><ul><li>End</li></ul>"
    )
