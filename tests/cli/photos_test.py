"""--inputs with JPEG and PNG files. A model that gives its frame back shows what was read."""

import base64
import struct
import unittest
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray
from program import ProgramTest, parse

RNG = np.random.default_rng(0)
# Two squares of 8 by 8 pixels, as Pillow saves them at quality 100: in colours, and in printers' inks.
SQUARES = np.repeat([[[200, 40, 90], [20, 180, 240]]] * 8, 8, axis=1)
JPEG = base64.b64decode(
    "/9j/4AAQSkZJRgABAQAAAQABAAD/2wBDAAEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEB"
    "AQEBAQH/2wBDAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQH/wAARCAAIABAD"
    "AREAAhEBAxEB/8QAFAABAAAAAAAAAAAAAAAAAAAACf/EABQQAQAAAAAAAAAAAAAAAAAAAAD/xAAXAQADAQAAAAAAAAAAAAAAAAAFCQoL/8QAFBEB"
    "AAAAAAAAAAAAAAAAAAAAAP/aAAwDAQACEQMRAD8AO8PUwFoPYZe7/9k="
)
CMYK_JPEG = base64.b64decode(
    "/9j/7gAOQWRvYmUAZAAAAAAA/9sAQwABAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEB"
    "AQEB/8AAFAgACAAQBEMRAE0RAFkRAEsRAP/EABcAAAMBAAAAAAAAAAAAAAAAAAAKCwn/xAAUEAEAAAAAAAAAAAAAAAAAAAAA/9oADgRDAE0AWQBL"
    "AAA/AGQCn7M8/wAJL6jApYB//9k="
)


def png(pixels: NDArray[Any], height: int | None = None) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    colour_type = {1: 0, 3: 2, 4: 6}[pixels.shape[2]]
    header = struct.pack(">IIBBBBB", pixels.shape[1], height or len(pixels), 8 * pixels.itemsize, colour_type, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(row.dtype.newbyteorder(">")).tobytes() for row in pixels)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def noise(*shape: int) -> NDArray[Any]:
    return RNG.integers(0, 256, shape, np.uint8)


class Photos(ProgramTest):
    def model(self, kind: str) -> str:
        return self.write("m.onnx", parse(f"g ({kind} x) => ({kind} y) {{ y = Identity(x) }}"))

    def frame(self, kind: str, photo: bytes) -> NDArray[Any]:
        return self.results(self.model(kind), "--inputs", self.write("photo.JPEG", photo))[0]

    def test_kinds_of_file(self) -> None:
        colours, grey = noise(4, 5, 4), noise(4, 5, 1)
        for pixels, expected in (
            (colours[..., :3], colours[..., :3]),
            (colours, colours[..., :3]),
            (colours[..., :3].astype(np.uint16) * 257, colours[..., :3]),
            (grey, grey.repeat(3, 2)),
        ):
            np.testing.assert_array_equal(self.frame("uint8[h,w,3]", png(pixels)), expected)
        np.testing.assert_array_equal(self.frame("uint8[h,w,4]", png(colours)), colours)
        luma = colours[..., :3] @ np.array([[0.299], [0.587], [0.114]])
        np.testing.assert_allclose(self.frame("uint8[h,w,1]", png(colours)), luma, atol=0.501)
        for photo in (JPEG, CMYK_JPEG):
            np.testing.assert_allclose(self.frame("uint8[1,8,16,3]", photo)[0], SQUARES, atol=2)

    def test_a_photo_is_scaled_to_cover_the_frame_and_its_middle_is_kept(self) -> None:
        down, across = np.mgrid[:40, :80]
        photo = png(np.stack([4 * down, 2 * across, 254 * ((down + across) % 2)], 2).astype(np.uint8))
        frame = self.frame("uint8[10,10,3]", photo)[1:-1]
        centres = 4 * np.arange(10) + 1.5
        np.testing.assert_array_equal(frame[:, 0, 0], 4 * centres[1:-1])
        np.testing.assert_array_equal(frame[0, :, 1], 2 * (20 + centres))
        # Sampling without a wide filter would leave the checks black or white.
        np.testing.assert_array_equal(frame[..., 2], 127)
        self.assertEqual(self.frame("uint8[n,10,w,3]", photo).shape, (1, 10, 20, 3))
        enlarged = self.frame("uint8[2,4,1]", png(np.array([[[0], [200]]], np.uint8)))
        np.testing.assert_array_equal(enlarged[..., 0], [[0, 50, 150, 200]] * 2)

    def test_a_rewritten_model_gets_its_batch_and_its_order_of_channels(self) -> None:
        photos = noise(2, 5, 6, 3)
        for index, photo in enumerate(photos):
            self.write(f"photos/{index}.png", png(photo))
        self.write("photos/._0.png", b"metadata")
        self.write("photos/labels.txt", "cat dog")
        model = self.write("m.onnx", parse("g (float[1,3,5,6] x) => (float[1,3,5,6] y) { y = Abs(x) }"))
        for target in ("qnn", "ncnn"):
            options = f"--target {target} --pixels x --bgr --batch 3 --verify --inputs photos"
            self.succeed("rewrite", model, "-o", "out.onnx", *options.split())
            (planes,) = self.results("out.onnx", "--inputs", "photos")
            np.testing.assert_array_equal(planes, photos[[0, 1, 0]].transpose(0, 3, 1, 2))
        self.assertIn(
            "over 2 samples", self.succeed("compare", *[self.model("uint8[1,2,2,3]")] * 2, "--inputs", "photos")
        )

    def test_refusals(self) -> None:
        good = png(noise(8, 8, 3))
        for photo, words in (
            (b"", "neither a JPEG nor a PNG"),
            (good[:60], "photo.png"),
            (JPEG[:-4], "remature end"),
            (JPEG[:40], "photo.png"),
            (png(noise(1, 1000, 1), height=900_000), "1000 by 900000"),
        ):
            self.expect_refusal(
                ["run", self.model("uint8[2,2,3]"), "--inputs", self.write("photo.png", photo)], 2, words
            )
        self.write("photos/a.png", good)
        self.expect_refusal(["run", self.model("float[1,3,8,8]"), "--inputs", "photos"], 2, "--pixels x")
        pair = self.write("pair.onnx", parse("g (uint8[8,8,3] a, uint8 b) => (uint8[8,8,3] y) { y = Add(a, b) }"))
        self.expect_refusal(["run", pair, "--inputs", "photos"], 2, "needs a, b")
        command = ["rewrite", self.model("uint8[8,8,3]"), "--target", "onnx", "--verify", "--inputs", "photos"]
        self.expect_refusal([*command, "-o", "photos/a.png"], 2, "won't be replaced")


if __name__ == "__main__":
    unittest.main()
