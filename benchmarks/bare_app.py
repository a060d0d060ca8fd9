"""The baseline of the first frame: Textual with one table."""

from textual.app import App
from textual.widgets import DataTable


class Bare(App):
    def compose(self):
        yield DataTable()

    def on_mount(self):
        table = self.query_one(DataTable)
        table.add_columns("state", "patch")
        table.add_rows([("pristine", f"patch-{number}") for number in range(4)])


if __name__ == "__main__":
    Bare().run()
