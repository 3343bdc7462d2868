"""The same samples, stored in every way that we read, must train alike."""

import gzip
import random
import struct
import zipfile
from io import BytesIO

from cli_testing import ProgramTest, once, safetensors

SAMPLES = 12
PIXELS = random.Random(1).choices(range(256), k=SAMPLES * 6)
LABELS = [i % 3 for i in range(SAMPLES)]
MODEL = ["mlp", "--batch", 5, "--set", "hidden=4", "--set", "classes=3"]


def idx(shape, values, code=0x08, element="B"):
    header = struct.pack(f">HBB{len(shape)}I", 0, code, len(shape), *shape)
    return header + struct.pack(f">{len(values)}{element}", *values)


def npy(descr, shape, values, fortran=False, version=1):
    header = f"{{'descr': {descr!r}, 'fortran_order': {fortran}, 'shape': {tuple(shape)}, }}\n"
    length = struct.pack("<H" if version == 1 else "<I", len(header))
    element = {"u1": "B", "i2": "h", "i8": "q", "f4": "f", "f8": "d"}.get(descr[1:], "B")
    body = struct.pack(f"{descr[0].replace('|', '<')}{len(values)}{element}", *values)
    return b"\x93NUMPY" + bytes([version, 0]) + length + header.encode() + body


def npz(members, compression=zipfile.ZIP_DEFLATED):
    buffer = BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, data in members.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                member.write(data)
    return buffer.getvalue()


X_NPY = npy("|u1", [SAMPLES, 2, 3], PIXELS)
Y_NPY = npy("<i8", [SAMPLES], LABELS)
IMAGES_IDX = idx([SAMPLES, 2, 3], PIXELS)
LABELS_IDX = idx([SAMPLES], LABELS)
X = ("U8", [SAMPLES, 2, 3], PIXELS)
Y = ("I64", [SAMPLES], LABELS)


class DataTest(ProgramTest):
    def setUp(self):
        super().setUp()
        plain = safetensors({"x": ("F32", X[1], [p / 255 for p in PIXELS]), "y": Y})
        self.expected = self.losses(*MODEL, "--data", self.write("plain", plain))

    def assert_trains_alike(self, path, *flags, tested=False):
        rows, report = self.train(*MODEL, "--data", path, *flags)
        self.assertEqual([float(row["loss"]) for row in rows], self.expected)
        self.assertEqual("test_accuracy" in report["metrics"], tested)

    def assert_unusable(self, path, message):
        self.assert_refused(["train", *MODEL, "--data", path], message)


@once
class Safetensors(DataTest):
    def test_any_ordinary_dtype_and_label_shape(self):
        for x, y in [
            (X, ("U8", [SAMPLES, 1], LABELS)),
            (("F64", [SAMPLES, 6], [p / 255 for p in PIXELS]), ("F32", [SAMPLES], LABELS)),
        ]:
            self.assert_trains_alike(self.write("data", safetensors({"y": y, "x": x})))

    def test_test_samples_are_evaluated(self):
        tensors = {"x_train": X, "y_train": Y, "x_test": X, "y_test": Y}
        self.assert_trains_alike(self.write("data", safetensors(tensors)), tested=True)

    def test_what_cannot_be_trained_on_is_explained(self):
        for tensors, message in [
            ({"scans": X, "y": Y}, 'no tensor "x"; it has scans, y. Say which to use with --map'),
            ({"x": X, "x_train": X, "y": Y}, "ambiguous"),
            ({"x": X, "y": ("I64", [2], [0, 1])}, '"y" has 2 samples, and "x" has 12'),
            ({"x": X, "y": ("I64", [SAMPLES], [0] * 11 + [-1])}, "label -1 of sample 11"),
            ({"x": X, "y": ("F32", [SAMPLES], [0.5] * 12)}, "label 0.5 of sample 0"),
            ({"x": X, "y": ("U8", [SAMPLES, 2], [0] * 24)}, "one label for each sample"),
            ({"x": ("F32", [0, 3], []), "y": ("I64", [0], [])}, "is empty"),
            ({"x": X, "y": ("U8", [SAMPLES, 2], [1] * 24)}, "or a single 1 among zeros"),
        ]:
            self.assert_unusable(self.write("data", safetensors(tensors)), message)
        self.assert_unusable(self.write("data", safetensors({"x": X, "y": Y})[:-1]), "truncated")


@once
class Names(DataTest):
    def stored(self, **tensors):
        return self.write("data", safetensors(tensors))

    def said(self, **tensors):
        return self.run_program("train", *MODEL, "--data", self.stored(**tensors)).stderr

    def test_the_names_that_libraries_give(self):
        self.assert_trains_alike(self.stored(arr_0=X, arr_1=Y))
        splits = {
            f"{part}_{name}": array
            for part in ("train", "val", "test")
            for name, array in (("images", X), ("labels", Y))
        }
        self.assertEqual(self.said(**splits), "")
        self.assert_trains_alike("data", tested=True)
        metrics = self.train(*MODEL, "--data", "data")[1]["metrics"]
        self.assertEqual(metrics["validation_loss"], metrics["test_loss"])

    def test_a_flag_names_any_other(self):
        path = self.stored(train_scans=X, test_scans=X, kinds=Y, answers=Y, x=Y)
        for scans in ("scans", "train_scans"):
            chosen = (f"--map={each}" for each in (f"x={scans}", "y=kinds", "y_test=answers"))
            self.assert_trains_alike(path, *chosen, tested=True)

    def test_one_hot_labels(self):
        ones = [int(label == i) for label in LABELS for i in range(3)]
        self.assert_trains_alike(self.stored(x=X, y=("F32", [SAMPLES, 3], ones)))

    def test_what_is_left_out_is_named(self):
        for more, words in [
            ({"x_test": X}, 'left out: x_test. There is no "y_test"'),
            ({"y_test": Y}, "left out: y_test."),
            ({"images": X, "weights": Y}, "left out: images, weights."),
            ({"x_val": Y, "y_val": Y}, 'left out: x_val, y_val. .*one of "x_val" is'),
        ]:
            self.assertRegex(self.said(x=X, y=Y, **more), words)
            self.assert_trains_alike("data")
        complex_too = safetensors({"x": X, "y": Y, "z": ("F64", [1], [0])}).replace(b"F64", b"C64")
        self.assert_trains_alike(self.write("data", complex_too))

    def test_doubtful_scales_get_a_warning(self):
        raw, bits = ("F32", *X[1:]), [p % 2 for p in PIXELS]
        for train, test in ((raw, X), (X, raw)):
            self.assertIn("on different scales", self.said(x=train, y=Y, x_test=test, y_test=Y))
        self.assert_trains_alike("data", tested=True)
        self.assertIn("holds only 0 and 1", self.said(x=("U8", X[1], bits), y=Y))
        self.assertEqual(self.said(x=("BOOL", X[1], bits), y=Y), "")

    def test_no_output_replaces_a_file_of_the_folder(self):
        self.write("d/y.npy", Y_NPY)
        x = self.write("d/x.npy", X_NPY)
        self.assert_refused(["train", *MODEL, "--data", "d", "--csv", x], "part of --data")
        self.assertEqual(x.read_bytes(), X_NPY)
        for _ in range(2):
            done = self.run_program("train", *MODEL, "--data", "d", "--csv", "d/log.csv")
            self.assertEqual(done.stderr, "")


@once
class Idx(DataTest):
    def test_every_common_spelling_and_layout(self):
        for number, (pattern, pack) in enumerate(
            [
                ("{}-{}-idx{}-ubyte", bytes),
                ("{}-{}-idx{}-ubyte.gz", gzip.compress),
                ("{}-{}.idx{}-ubyte", bytes),
                ("{}-{}-idx{}-ubyte.gz", bytes),  # As a browser leaves it.
                ("{}-{}-idx{}-ubyte (1).gz", gzip.compress),
                ("raw/{}-{}-idx{}-ubyte", bytes),
                ("{0}-{1}-idx{2}-ubyte/{0}-{1}-idx{2}-ubyte", bytes),
            ]
        ):
            for split in ("train", "t10k"):
                self.write(f"{number}/" + pattern.format(split, "images", 3), pack(IMAGES_IDX))
                self.write(f"{number}/" + pattern.format(split, "labels", 1), pack(LABELS_IDX))
            self.assert_trains_alike(number, tested=True)

    def test_wide_elements_are_big_endian(self):
        self.write("d/train-images-idx3-ubyte", idx(X[1], [p / 255 for p in PIXELS], 0x0D, "f"))
        self.write("d/train-labels-idx1-ubyte", idx([SAMPLES], LABELS, 0x0C, "i"))
        self.assert_trains_alike("d")

    def test_damage_is_explained(self):
        self.assert_unusable(self.folder, "no file like train-images-idx3-ubyte")
        self.write("d/train-labels-idx1-ubyte", LABELS_IDX)
        zipped = gzip.compress(IMAGES_IDX)
        for images, message in [
            (b"", "truncated"),
            (IMAGES_IDX[:-1], "truncated"),
            (zipped[:-12], "truncated"),
            (zipped[:-4], "truncated"),
            (zipped[:-8] + bytes(4) + zipped[-4:], "damaged"),
            (IMAGES_IDX + b"x", "more than its header says"),
            (b"<html>Not found</html>", "not an IDX file"),
            (gzip.compress(idx([2**32 - 1] * 3, [])), "its header claims"),
        ]:
            self.write("d/train-images-idx3-ubyte", images)
            self.assert_unusable("d", message)


@once
class NumPy(DataTest):
    def test_any_dtype_byte_order_and_memory_order(self):
        scaled = [p / 255 for p in PIXELS]
        columns = [
            scaled[6 * n + 3 * r + c] for c in range(3) for r in range(2) for n in range(SAMPLES)
        ]
        for x, y in [
            (X_NPY, Y_NPY),
            (npy(">f4", X[1], scaled, version=2), npy(">i2", [SAMPLES, 1], LABELS)),
            (npy("<f8", X[1], columns, fortran=True), npy("<f4", [SAMPLES], LABELS, version=3)),
        ]:
            self.write("folder/x.npy", x)
            self.write("folder/y.npy", y)
            self.assert_trains_alike("folder")
            for compression in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                self.assert_trains_alike(self.write("data.npz", npz({"x": x, "y": y}, compression)))

    def test_keras_names_and_members_that_are_not_needed(self):
        members = {"X_train": X_NPY, "y_train": Y_NPY, "X_test": X_NPY, "y_test": Y_NPY}
        members["class_names"] = npy("|O", [3], [1, 2, 3])
        self.assert_trains_alike(self.write("data", npz(members)), tested=True)

    def test_one_array_serves_a_workload_with_one_input(self):
        path = self.write("states.npy", X_NPY)
        self.assertEqual(len(self.losses("rollout", "--data", path, "--batch", 5)), 3)
        self.assert_unusable(path, 'needs "y" too')

    def test_damage_is_explained(self):
        whole = npz({"x": X_NPY, "y": Y_NPY}, zipfile.ZIP_STORED)
        for name, data, message in [
            ("a.npy", X_NPY[:-1], "truncated"),
            ("a.npy", X_NPY[:20], "truncated"),
            ("a.npy", X_NPY + X_NPY, "several arrays"),
            ("a.npy", b"1,2,3\n", "not a .npy file"),
            ("a.npy", npy("<f4", [10**6, 10**6], []), "its header claims 4000000000000 bytes"),
            ("a.npy", npy("|O", [1], [0]), "Python objects"),
            ("a.npy", npy("<c8", [1], [0] * 8), "only numbers"),
            ("a.npy", X_NPY.replace(b"shape", b"shope"), "no shape"),
            ("a.npz", whole[:-30], "truncated"),
            ("a.npz", whole.replace(bytes(PIXELS[:8]), bytes(8)), "checksum"),
            ("a.zip", npz({"text8": b""}).replace(b".npy", b".txt"), "no .npy file in it"),
        ]:
            self.assert_unusable(self.write(name, data), message)

    def test_a_zip_bomb_is_refused(self):
        zeros = bytes(300 << 20)
        for header, message in [
            (npy("|u1", [300, 1 << 20], []), "would expand from"),
            (X_NPY, "more than its header says"),
        ]:
            self.assert_unusable(self.write("a.npz", npz({"x": header + zeros})), message)


@once
class Images(ProgramTest):
    def run_cnn(self, shape, values, *flags):
        data = safetensors({"x": ("U8", [2, *shape], values), "y": ("I64", [2], [0, 1])})
        return self.losses("cnn", "--data", self.write("data", data), "--epochs", 2, *flags)

    def test_channels_may_be_first_last_or_absent(self):
        values = random.Random(2).choices(range(256), k=2 * 16 * 5 * 3)
        planes = [
            values[240 * n + 3 * p + c] for n in range(2) for c in range(3) for p in range(80)
        ]
        self.assertEqual(self.run_cnn([16, 5, 3], values), self.run_cnn([3, 16, 5], planes))
        grey = [self.run_cnn(shape, values[:160]) for shape in ([16, 5], [1, 16, 5], [16, 5, 1])]
        self.assertEqual(grey, [grey[0]] * 3)

    def test_an_ambiguous_shape_is_reported_and_can_be_settled(self):
        values = random.Random(2).choices(range(256), k=128)
        guess = self.run_cnn([4, 4, 4], values)
        self.assertIn(
            "either end of [4, 4, 4]", self.run_program("train", "cnn", "--data", "data").stderr
        )
        self.assertEqual(guess, self.run_cnn([4, 4, 4], values, "--channels", "first"))
        self.assertNotEqual(guess, self.run_cnn([4, 4, 4], values, "--channels", "last"))


GPT = ["gpt", "--set", "layers=1", "--set", "width=8", "--set", "context=16", "--no-shuffle"]
LINES = ["a", "naïve", "seven..", "exactly sixteen.", "no", "one that is longer than the context"]


class Text(ProgramTest):
    def run_gpt(self, text, *flags):
        return self.train(*GPT, "--batch", 2, "--data", self.write("text", text.encode()), *flags)

    @once
    def test_a_line_is_a_sample_however_it_was_saved(self):
        pieces = [line.encode() + b"\n" for line in LINES]
        pieces = [p[i : i + 17] for p in pieces for i in range(0, len(p) - 1, 16)]
        x = [token for p in pieces for token in [*p[:-1], *[0] * (17 - len(p))]]
        y = [token for p in pieces for token in [*p[1:], *[-100] * (17 - len(p))]]
        tokens = safetensors(
            {"x": ("I32", [len(pieces), 16], x), "y": ("I64", [len(pieces), 16], y)}
        )
        expected = self.losses(*GPT, "--batch", 2, "--data", self.write("tokens", tokens))
        for text in ["\n".join(LINES), "\ufeff" + "\r\n\r\n".join(LINES) + "\r\n"]:
            for row, wanted in zip(self.run_gpt(text)[0], expected, strict=True):
                self.assertAlmostEqual(float(row["loss"]), wanted, delta=1e-5)

    def test_buckets_over_length_are_exact_and_share_graphs(self):
        exact, report = self.run_gpt("\n".join(LINES), "--epochs", 2)
        self.assertEqual(len(report["shapes"]), 2)
        padded, report = self.run_gpt("\n".join(LINES), "--epochs", 2, "--buckets", "3")
        self.assertEqual(
            [shape["key"].split(", y")[0] for shape in report["shapes"]], ["x=int64[3, 16]"]
        )
        for got, wanted in zip(padded, exact, strict=True):
            self.assertAlmostEqual(float(got["loss"]), float(wanted["loss"]), delta=1e-5)

    @once
    def test_what_is_not_text_is_refused(self):
        for data, flags, message in [
            ("hello".encode("utf-16"), [], "save it as UTF-8"),
            (gzip.compress(b"hello"), [], "zero bytes"),
            (b"\n\n", [], "no text"),
            (b"z", ["--set", "vocab=100"], "has byte 122"),
        ]:
            self.assert_refused(
                ["train", *GPT, "--data", self.write("text", data), *flags], message
            )
