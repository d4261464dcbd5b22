"""Decoders of one layer with random weights, spelt as exporters spell them. They have 2 heads of 4, and 50 tokens."""

import re

import numpy as np
import onnx

VOCABULARY, POSITIONS = 50, 40
WEIGHTS = {
    "embeddings": (VOCABULARY, 8),
    "learnt": (POSITIONS, 8),
    "relative": (2 * POSITIONS,),
    "frequencies": (8,),
    "kernel": (8, 1, 3),
    "head": (8, VOCABULARY),
    **dict.fromkeys(("wq", "wk", "wv", "wc"), (8, 8)),
}
CONSTANTS = """int64 zero = {0}, int64 one = {1}, int64[1] axis1 = {1}, int64[1] axis2 = {2}, int64[2] axes12 = {1, 2},
    int64[4] split = {0, 0, 2, 4}, int64[3] joined = {0, 0, 8}, float hidden = {-3.4028235e38}, float nothing = {0},
    int64 window = {5}, int64 middle = {40}, int64[1] last2 = {-2}, int64[1] end = {9999}"""
INPUTS = "int64[batch,seq] input_ids, float[batch,2,past,4] past_k, float[batch,2,past,4] past_v"
OUTPUTS = "float[batch,seq,50] logits, float[batch,2,total,4] present_k, float[batch,2,total,4] present_v"

COUNTS = """
    seq1 = Shape<start = 1, end = 2>(input_ids)   seq = Squeeze(seq1)
    total = Add(filled, seq)
    queries = Range(filled, total, one)   keys = Range(zero, total, one)
    column = Unsqueeze(queries, axis1)   ahead = Sub(keys, column)
    causal = LessOrEqual(ahead, zero)
    tokens = Gather(embeddings, input_ids)"""
FILLED = "past1 = Shape<start = 2, end = 3>(past_k)   filled = Squeeze(past1)"
EMBED = {
    "none": "x = Identity(tokens)",
    "learnt": "start = Reshape(filled, axis1)  stop = Reshape(total, axis1)  own = Slice(learnt, start, stop)"
    " x = Add(tokens, own)",
    "waves": "places = Cast<to = 1>(position_ids)  wide = Unsqueeze(places, axis2)  angles = Mul(wide, frequencies)"
    " waves = Cos(angles)  x = Mul(tokens, waves)",
    # The last two tokens are its state.
    "convolved": """channels = Transpose<perm = [0, 2, 1]>(tokens)   history = Concat<axis = 2>(past_conv, channels)
        mixed = Conv<group = 8>(history, kernel)   present_conv = Slice(history, last2, end, axis2)
        x = Transpose<perm = [0, 2, 1]>(mixed)""",
}
SEEN = {
    "causal": "seen = Identity(causal)",
    "masked": "flags = Cast<to = 9>(attention_mask)  rows = Unsqueeze(flags, axes12)  seen = And(rows, causal)",
    "window": "back = Neg(ahead)  near = Less(back, window)  seen = And(causal, near)",
    # A chunk's tokens see each other, so only the result's own mask keeps its padding out.
    "all": "seen = Less(ahead, middle)",
}
APPEND = "present_k = Concat<axis = 2>(past_k, k)   present_v = Concat<axis = 2>(past_v, v)"


def heads(name: str, source: str, weights: str) -> str:
    return f"""{name}1 = MatMul({source}, {weights})   {name}2 = Reshape({name}1, split)
        {name} = Transpose<perm = [0, 2, 1, 3]>({name}2)"""


def attend(name: str, keys: str, values: str, bias: str) -> str:
    return f"""{name}1 = Transpose<perm = [0, 1, 3, 2]>({keys})   {name}2 = MatMul(q, {name}1)
        {name}3 = Add({name}2, {bias})   {name}4 = Softmax({name}3)   {name}5 = MatMul({name}4, {values})
        {name}6 = Transpose<perm = [0, 2, 1, 3]>({name}5)   {name} = Reshape({name}6, joined)"""


def layer(embed: str, seen: str, relative: bool, append: str) -> str:
    shown = "place = Add(ahead, middle)  shown = Gather(relative, place)" if relative else "shown = Identity(nothing)"
    projections = " ".join(heads(name, "x", "w" + name) for name in "qkv")
    return f"""{COUNTS} {EMBED[embed]} {SEEN[seen]} {shown}   bias = Where(seen, shown, hidden)
        {projections} {append} {attend("y", "present_k", "present_v", "bias")}"""


def model_of(inputs: str, outputs: str, body: str) -> onnx.ModelProto:
    header = '<ir_version: 10, opset_import: ["" : 20, "com.microsoft" : 1]>'
    model = onnx.parser.parse_model(f"{header} g ({inputs}) => ({outputs}) <{CONSTANTS}> {{ {body} }}")
    random = np.random.default_rng(0)
    for name, shape in WEIGHTS.items():
        if re.search(rf"\b{name}\b", body):
            weights = random.normal(0, 0.6, shape).astype(np.float32)
            model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    return model


def decoder(
    embed: str = "waves", seen: str = "masked", relative: bool = False, head: str = "logits = MatMul(y, head)"
) -> onnx.ModelProto:
    inputs = INPUTS + ", int64[batch,seq] position_ids" * (embed == "waves")
    inputs += ", int64[batch,total] attention_mask" * (seen == "masked")
    inputs += ", float[batch,8,2] past_conv" * (embed == "convolved")
    outputs = OUTPUTS + ", float[batch,8,2] present_conv" * (embed == "convolved")
    return model_of(inputs, outputs, f"{FILLED} {layer(embed, seen, relative, APPEND)} {head}")


def merged() -> onnx.ModelProto:
    """After an encoder. The branch for the first tokens makes the cross-attention's keys; the other gives none."""
    crossed = "float[batch,2,frames,4] {0}_cross_k, float[batch,2,frames,4] {0}_cross_v"
    names = ("logits", "present_k", "present_v", "present_cross_k", "present_cross_v")

    def branch(own: str, start: str, append: str, keys: str, values: str, rest: str) -> str:
        body = f"""{start} {layer("learnt", "causal", False, append)} {rest} {attend("z", keys, values, "nothing")}
            both = Add(y, z)   logits = MatMul(both, head)"""
        text = f"{own} () => ({', '.join(names)}) {{ {body} }}"
        return re.sub(rf"\b({'|'.join(names)})\b", rf"{own}_\1", text)

    made = heads("present_cross_k", "encoded", "wc") + " " + heads("present_cross_v", "encoded", "wv")
    empty = " ".join(f"{name} = Constant<value = float[0,2,1,4] {{}}>()" for name in names[3:])
    first = branch(
        "first", "filled = Identity(zero)", "present_k = Identity(k) present_v = Identity(v)", *names[3:], made
    )
    later = branch("later", FILLED, APPEND, "past_cross_k", "past_cross_v", empty)
    return model_of(
        f"{INPUTS}, float[batch,frames,8] encoded, {crossed.format('past')}, bool[1] use_cache_branch",
        f"{OUTPUTS}, {crossed.format('present')}",
        f"{', '.join(names)} = If<then_branch = {later}, else_branch = {first}>(use_cache_branch)",
    )


def grouped() -> onnx.ModelProto:
    """As onnxruntime-genai builds it, with two heads of 8 on one. Its mask only tells the length."""
    return model_of(
        "int64[batch,seq] input_ids, int64[batch,total] attention_mask, float[batch,1,past,size] past_k,"
        " float[batch,1,past,size] past_v",
        "float[batch,seq,50] logits, float[batch,1,total,8] present_k, float[batch,1,total,8] present_v",
        """x = Gather(embeddings, input_ids)   q1 = MatMul(x, wq)   q = Concat<axis = 2>(q1, x)
        k = MatMul(x, wk)   v = MatMul(x, wv)
        count = ReduceSum<keepdims = 0>(attention_mask, axis1)   last64 = Sub(count, one)   last = Cast<to = 6>(last64)
        sizes = Shape(attention_mask)   total64 = Gather(sizes, one)   total = Cast<to = 6>(total64)
        y, present_k, present_v = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1,
            local_window_size = 6>(q, k, v, past_k, past_v, last, total)
        y1, y2 = Split<axis = 2, num_outputs = 2>(y)   z = Add(y1, y2)   logits = MatMul(z, head)""",
    )


def fused() -> onnx.ModelProto:
    """With ONNX's own Attention, which appends to the cache itself."""
    projections = " ".join(heads(name, "x", "w" + name) for name in "qkv")
    model = model_of(
        INPUTS,
        OUTPUTS,
        f"""x = Gather(embeddings, input_ids) {projections}
        y1, present_k, present_v = Attention<is_causal = 1>(q, k, v, "", past_k, past_v)
        y2 = Transpose<perm = [0, 2, 1, 3]>(y1)   y = Reshape(y2, joined)   logits = MatMul(y, head)""",
    )
    model.opset_import[0].version = 23
    return model
