"""One table, saved as each spreadsheet and library saves it, must train alike."""

import csv
import io
import itertools
import random

from cli_testing import ProgramTest, once, safetensors

MODEL = ["mlp", "--batch", 5, "--set", "hidden=4", "--set", "classes=3"]
NUMBERS = random.Random(1)
ROWS = [[NUMBERS.randrange(-999, 999) / 100, i % 3, NUMBERS.randrange(9), 1e-05] for i in range(12)]
HEADER = ["width, in cm", "Label", 'the "height"', "größe;\ntwo lines"]


def table(rows, delimiter=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, **{"lineterminator": "\n", **options}).writerows(rows)
    return text.getvalue()


def with_decimal_commas(rows):
    return [[str(cell).replace(".", ",") for cell in row] for row in rows]


@once
class Tables(ProgramTest):
    def setUp(self):
        super().setUp()
        x = [cell for row in ROWS for cell in row[:1] + row[2:]]
        arrays = {"x": ("F64", [12, 3], x), "y": ("I64", [12], [row[1] for row in ROWS])}
        self.expected = self.losses(*MODEL, "--data", self.write("arrays", safetensors(arrays)))

    def assert_trains_alike(self, text, *flags):
        path = self.write("table", text.encode())
        self.assertEqual(self.losses(*MODEL, "--data", path, *flags), self.expected, text)

    def assert_unusable(self, text, message, *flags):
        path = self.write("table", text if isinstance(text, bytes) else text.encode())
        self.assert_refused(["train", *MODEL, "--data", path, *flags], message)

    def warnings(self, text):
        return self.run_program("train", *MODEL, "--data", self.write("t", text.encode())).stderr

    def test_every_delimiter_and_decimal_mark_with_seeded_other_habits(self):
        habits = random.Random(2)
        for delimiter, rows, _ in itertools.product(
            ",;\t", (ROWS, with_decimal_commas(ROWS)), range(4)
        ):
            empty = habits.choice([[], [[]], [[""] * 4]])
            title = habits.choice([[], [["Results; May, 2026"]], [["Target", "", "", ""], *empty]])
            text = table(
                [*title, HEADER, *rows[:5], *empty, *rows[5:], *empty],
                delimiter,
                quoting=habits.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
                lineterminator=habits.choice(["\n", "\r\n"]),
            )
            self.assert_trains_alike(habits.choice(["", "\ufeff"]) + text)

    def test_other_line_ends_spaces_and_empty_columns(self):
        plain = table([["a", "y", "b", "c"], *ROWS])
        for text in (plain.replace("\n", "\r"), plain[:-1], plain.replace(",", " , ")):
            self.assert_trains_alike(text)
        self.assert_trains_alike(plain.replace("\n", ",,\n"))

    def test_the_label_is_found_by_its_name_or_by_a_flag(self):
        for header in (["x", "TARGET", "y", "z"], ["target", "label", "y", "0"]):
            self.assert_trains_alike(table([header, *ROWS]))
        self.assert_trains_alike(table([["a", "Kind", "y", "c"], *ROWS]), "--map", "y=kind")
        self.assert_trains_alike(table(ROWS), "--map", "y=2")
        self.assert_trains_alike(table(with_decimal_commas(ROWS), ";"), "--map", "y=2")
        self.assert_trains_alike(
            "# " + table([["y", "a", "b", "c"], *([r[1], r[0], *r[2:]] for r in ROWS)])
        )
        self.assert_trains_alike(table([range(4), *ROWS]), "--map", "y=1")
        named = [["a", "y", "b", "c", "who"], *([*row, "text"] for row in ROWS)]
        self.assert_trains_alike(table(named), "--map", "x=a,b,c")

    def test_an_index_is_left_out_with_a_word(self):
        text = table([["", *HEADER], *([i, *row] for i, row in enumerate(ROWS))])
        self.assert_trains_alike(text)
        self.assertIn("column 1 has no name, and is left out", self.warnings(text))
        self.assert_trains_alike("Unnamed: 0" + text)
        numbered = table([["id", "a", "y"], *([i + 1, i % 5, 0] for i in range(20))])
        self.assertIn("column 1 seems only to number the rows", self.warnings(numbered))

    def test_a_pipe(self):
        text = table([HEADER, *ROWS])
        self.assertEqual(self.losses(*MODEL, "--data", "-", input=text), self.expected)

    def test_a_folder_has_a_table_for_each_split(self):
        for name in ("iris_train.csv", "val.tsv", "notes.csv"):
            self.write(f"d/{name}", table([HEADER, *ROWS]).encode())
        self.write("d/test.csv", table(row[:1] + row[2:] for row in (HEADER, *ROWS)).encode())
        rows, report = self.train(*MODEL, "--data", "d")
        self.assertEqual([float(row["loss"]) for row in rows], self.expected)
        self.assertIn("validation_accuracy", report["metrics"])
        said = self.run_program("train", *MODEL, "--data", "d").stderr
        self.assertIn('left out: notes.csv, x_test. There is no "y_test"', said)

    def test_the_tables_of_a_folder_are_matched_by_their_columns_names(self):
        for name, order in (("train", 1), ("val", 1), ("test", -1)):
            self.write(f"d/{name}.csv", table(row[::order] for row in (HEADER, *ROWS)).encode())
        metrics = self.train(*MODEL, "--data", "d")[1]["metrics"]
        self.assertEqual(metrics["test_loss"], metrics["validation_loss"])
        self.write("d/test.csv", table([["a", "label", "b", "c"], *ROWS]).encode())
        self.assert_refused(
            ["train", *MODEL, "--data", "d"], 'test.csv has no column "width, in cm"'
        )

    def test_a_bad_first_row_is_not_taken_for_a_header(self):
        path = self.write("table", table([[1, 0, "?", 2], *ROWS]).encode())
        done = self.run_program("train", *MODEL, "--data", path, "--map", "y=2", status=2)
        self.assertRegex(done.stderr, r"has no header(?s:.*)row 1, column 3 \(3\) is not a number")

    def test_a_doubtful_header_is_mentioned(self):
        for first in ("?,0", ",5,0"):
            path = self.write("table", (first + "\n1" + ",1" * first.count(",")).encode())
            done = self.run_program("train", "rollout", "--set", "horizon=1", "--data", path)
            self.assertIn("row 1 has numbers, and is taken for the header", done.stderr)

    def test_a_quote_that_is_never_closed_swallows_no_rows(self):
        message = "row 3 has a quote that is never closed"
        self.assert_unusable('a,y\n1,0\n"2,0\n3,0\n', message)
        self.assert_unusable('a,y,b\n1,0,x\n2,0,"x\n3,0,x\n', message, "--map", "x=a")
        self.assert_trains_alike('Pipes of 5" and more\n' + table([HEADER, *ROWS]))

    def test_a_bad_cell_is_named_by_its_row_and_column(self):
        for end in ("\n", "\r\n", "\r"):
            start = end.join(["A title", "", "a,y,b", "1,0,2", "", ""])
            for row, message in [
                ("1,0,", "row 6, column 3 (b) is empty"),
                ("1,0", "row 6, column 3 (b) is empty"),
                (",0,1", "row 6, column 1 (a) is empty"),
                ("1,cat,2", '"cat" in row 6, column 2 (y) is not a number'),
            ]:
                self.assert_unusable(start + row, message)
        for cell in ("nan", "1e99", "3 kg", '"1,234.5"'):
            self.assert_unusable(f"a,y\n{cell},0\n", "row 2, column 1 (a) is not a number")
        self.assert_unusable("a,y\n1,0,5\n", "row 2 has 3 columns, and the first 2")

    def test_marks_between_thousands_are_not_misread_in_silence(self):
        self.assert_unusable("a;b;y\n1.234;0,5;0\n", "both points and commas")
        self.assertIn("is read as a fraction", self.warnings('a,y\n"1,234",0\n999,1\n'))
        self.assertEqual(self.warnings("a,y\n1.234,0\n"), "")

    def test_what_is_no_such_table_is_explained(self):
        self.assert_unusable("a,b\n1,2\n", "no column named label, target or y")
        self.assert_unusable("a,b\n1,2\n", 'has no array or column "c"', "--map", "y=c")
        self.assert_unusable("a,y\n1,2\n", "no such input", "--map", "z=a")
        self.assert_unusable("y,a,Y\n1,2,0\n", 'two columns named "Y"')
        self.assert_unusable("a,y\n", "no rows of numbers")
        self.assert_unusable("1 2\n3 4\n", "no commas, semicolons or tabs")
        self.assert_unusable(",,\n\n", "no rows")
        self.assert_unusable("a,y\n1,0\n".encode("utf-16"), "save it as UTF-8")
        self.assert_unusable(b"\x1f\x8b\x08\0", "--data takes safetensors, .npy and .npz files")

    def test_a_table_past_a_limit_is_refused(self):
        self.assert_unusable("," * (2 << 20), "over 1048576 columns")
        with self.write("large", b"a,y\n").open("r+b") as file:
            file.truncate((2 << 30) + 1)
        self.assert_refused(["train", *MODEL, "--data", "large"], "a table may have 2 GiB")
