"""opexpand.Decoder, and the walk through docs/decoders.md, on tiny decoders."""

import json
import re
import shlex
import sys
import unittest

import numpy as np
import onnx
import onnxruntime
from support import ROOT, Test, normal, on_ort

import opexpand

sys.path.append(str(ROOT / "tests/cli"))
import tiny_decoders  # noqa: E402

onnxruntime.set_default_logger_severity(3)
TOKENS = np.random.default_rng(0).integers(0, tiny_decoders.VOCABULARY, (2, 14))
# A token for each letter.
TOKENIZERS = """
from types import SimpleNamespace
class Tokenizer:
    from_file = classmethod(lambda cls, path: cls())
    encode = staticmethod(lambda text: SimpleNamespace(ids=[ord(letter) % 50 for letter in text]))
    decode = staticmethod(str)
"""


def whole(model, tokens, **more):
    """The original's logits for all tokens at once, so that no cache has a part in them."""
    batch, count = tokens.shape
    values = {
        "input_ids": tokens,
        "position_ids": np.tile(np.arange(count), (batch, 1)),
        "attention_mask": np.ones((batch, count), np.int64),
        "past_conv": np.zeros((batch, 8, 2), np.float32),
        "use_cache_branch": np.array([False]),
        **more,
    }
    empty = np.zeros((batch, 2, 0, 4), np.float32)
    return on_ort(model, {each.name: values.get(each.name, empty) for each in model.graph.input})[0]


class Decoder(Test):
    def fix(self, model, **options):
        opexpand.rewrite(model, "qnn", cache=14, chunk=4, output=self.folder / "out", **options)
        return self.folder / "out"

    def test_tokens_may_come_in_any_pieces_on_any_session(self):
        model = tiny_decoders.decoder("convolved", "masked")
        folder = self.fix(model, dims={"batch": 2})
        pair = tuple(onnxruntime.InferenceSession(folder / name) for name in ("prefill.onnx", "decode.onnx"))
        for session in (None, onnxruntime.InferenceSession, pair):
            decoder = opexpand.Decoder(folder, session)
            for cuts in ([], [1, 2, 8], [5, 11]):
                with self.subTest(session=session, cuts=cuts):
                    decoder.reset()
                    logits = np.concatenate([decoder.feed(piece) for piece in np.split(TOKENS, cuts, 1)], 1)
                    np.testing.assert_allclose(logits, whole(model, TOKENS), rtol=1e-4, atol=1e-4)

    def test_an_encoder_s_result_is_given_for_each_sequence(self):
        model, tokens = tiny_decoders.merged(), TOKENS[:1]
        decoder = opexpand.Decoder(self.fix(model, dims={"frames": 3}))
        with self.assertRaisesRegex(opexpand.InvalidError, "needs .'encoded'."):
            decoder.feed(tokens)
        with self.assertRaisesRegex(opexpand.InvalidError, r"not \[1, 3, 8\]"):
            decoder.reset({"encoded": normal(1, 4, 8)})
        for encoded in (normal(1, 3, 8), -normal(1, 3, 8)):
            decoder.reset({"encoded": encoded})
            np.testing.assert_allclose(
                decoder.feed(tokens), whole(model, tokens, encoded=encoded), rtol=1e-4, atol=1e-4
            )

    def test_a_full_cache_takes_none_of_the_tokens(self):
        model = tiny_decoders.decoder()
        decoder = opexpand.Decoder(self.fix(model))
        decoder.feed(TOKENS[0, :12])
        with self.assertRaisesRegex(opexpand.CacheFullError, "12 of its 14 rows"):
            decoder.feed([1, 2, 3])
        np.testing.assert_allclose(decoder.feed(TOKENS[0, 12:]), whole(model, TOKENS[:1])[:, 12:], rtol=1e-4, atol=1e-4)

    def test_bad_input_is_refused(self):
        with self.assertRaisesRegex(opexpand.InvalidError, "cache needs a folder"):
            opexpand.rewrite(tiny_decoders.decoder(), "qnn", cache=8)
        with self.assertRaisesRegex(opexpand.InvalidError, "decoder.json"):
            opexpand.Decoder(self.folder)
        folder = self.fix(tiny_decoders.decoder())
        decoder = opexpand.Decoder(folder)
        for tokens in ([], [0.5], TOKENS):
            self.assertRaisesRegex(opexpand.InvalidError, "the tokens", decoder.feed, tokens)
        (folder / "decoder.json").write_text(json.dumps(decoder.manifest | {"format": 2}))
        self.assertRaisesRegex(opexpand.InvalidError, "format 2", opexpand.Decoder, folder)

    def test_the_manual_s_steps_give_the_original_s_text(self):
        page = (ROOT / "docs/decoders.md").read_text()
        model = tiny_decoders.decoder()
        (self.folder / "smollm2").mkdir()
        onnx.save(model, self.folder / "smollm2/model.onnx")
        (self.folder / "tokenizers.py").write_text(TOKENIZERS)
        done = self.command(*shlex.split(re.search(r"^opexpand (rewrite .*)", page, re.M)[1]))
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        tokens = [ord(letter) % 50 for letter in "The capital of France is"]
        for _ in range(12):
            tokens.append(int(whole(model, np.array([tokens]))[0, -1].argmax()))
        self.assertEqual(self.python(re.search(r"```python\n(.*?)```", page, re.S)[1]).strip(), str(tokens))


if __name__ == "__main__":
    unittest.main()
