"""Tiny decoders in the layouts that ONNX Runtime's searches take. Each has one layer with two heads of four."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.support import make_model, normal

VOCABULARY = 24
END, PAD = 5, 0
GREEDY_INPUTS = ["input_ids", "max_length", "min_length", "repetition_penalty", "vocab_mask", "prefix_vocab_mask"]
BEAM_INPUTS = [*GREEDY_INPUTS[:3], "num_beams", "num_return_sequences", "length_penalty", *GREEDY_INPUTS[3:]]
INPUTS = {
    "GreedySearch": [*GREEDY_INPUTS, "attention_mask"],
    "BeamSearch": [*BEAM_INPUTS, "attention_mask", "decoder_input_ids", "logits_processor"],
}
INPUTS["WhisperBeamSearch"] = [*INPUTS["BeamSearch"], "cross_qk_layer_head", "extra_decoding_ids", "temperature"]

# In the outer graph, where exporters put what the subgraphs share.
_WEIGHTS = {
    "words": normal(VOCABULARY, 8),
    "places": normal(40, 8, seed=1),
    "keys": normal(8, 8, seed=2) / 2,
    "values": normal(8, 8, seed=3) / 2,
    "head": normal(8, VOCABULARY, seed=4) / 3,
    "leaning": np.float32(np.arange(VOCABULARY) == END) * 1.5,
}
_HEADS = "<num_heads = 2>"
_LOGITS = "mixed = Add(x, seen) scores = MatMul(mixed, head) logits = Add(scores, leaning)"
_SELF = "float[B, 2, {1}, 4] {0}_key_self_0, float[B, 2, {1}, 4] {0}_value_self_0"
_CROSS = "float[B, 2, E, 4] {0}_key_cross_0, float[B, 2, E, 4] {0}_value_cross_0"
_ROOM = ", int32[1] past_sequence_length, int32[1] beam_width, int32[N, W, M] cache_indirection"


def gpt(sharpness=1.0, *, room=False):
    return onnx.parser.parse_graph(f"""
        gpt (
            int32[B, S] input_ids, int32[B, S] position_ids, int32[B, T] attention_mask, float[2, B, 2, P, 4] past_0
            {", int32[1] past_sequence_length" * room}
        ) => (float[B, S, {VOCABULARY}] logits, float[2, B, 2, T, 4] present_0)
        <float sharpness = {{{sharpness}}}, float[24] no_bias = {{{", ".join("0" * 24)}}}> {{
            word = Gather(words, input_ids) place = Gather(places, position_ids) both = Add(word, place)
            x = Mul(both, sharpness)
            packed = Concat<axis = 1>(values, keys, values)
            seen, present_0 = com.microsoft.Attention<
                num_heads = 2, unidirectional = 1, past_present_share_buffer = {int(room)}
            >(x, packed, no_bias, attention_mask, past_0 {", , past_sequence_length" * room})
            {_LOGITS}
        }}
    """)


def _decoding(ids, past, cross, mask):
    return f"""
        x = Gather(words, {ids}) k = MatMul(x, keys) v = MatMul(x, values)
        own, present_key_self_0, present_value_self_0 = com.microsoft.MultiHeadAttention<
            num_heads = 2, unidirectional = 1
        >(x, k, v {past})
        other = com.microsoft.MultiHeadAttention{_HEADS}(own, {cross}_key_cross_0, {cross}_value_cross_0 {mask})
        seen = Add(own, other)
        {_LOGITS}
    """


def encoder_and_decoder(*, whisper=False, decodes=True, room=False, length=1):
    """With `decodes` the encoder takes the first step too. With `room` the caches are as long as the longest."""
    mask_input, mask = ("", "") if whisper else (", int32[B, E] encoder_attention_mask", ", , encoder_attention_mask")
    source = "float[B, 8, E]" if whisper else "int32[B, E]"
    hidden = "Transpose<perm = [0, 2, 1]>(encoder_input_ids)" if whisper else "Gather(words, encoder_input_ids)"
    first = f"float[B, S, {VOCABULARY}] logits, float[B, E, 8] encoder_hidden_states, {_SELF.format('present', 'S')},"
    encoder = f"""
        encoder ({source} encoder_input_ids {mask_input} {", int32[B, S] decoder_input_ids" * decodes})
        => ({first * decodes} {_CROSS.format("present")}) <int64[4] split = {{0, 0, 2, 4}}> {{
            encoder_hidden_states = {hidden}
            by_head = Reshape(encoder_hidden_states, split)
            present_key_cross_0 = Transpose<perm = [0, 2, 1, 3]>(by_head)
            present_value_cross_0 = Sin(present_key_cross_0)
            {_decoding("decoder_input_ids", "", "present", mask) * decodes}
        }}
    """
    past = ", , , , past_key_self_0, past_value_self_0" + ", past_sequence_length, cache_indirection" * room
    decoder = f"""
        decoder (
            int32[B, {length}] input_ids {mask_input},
            {_SELF.format("past", "P")}, {_CROSS.format("past")} {_ROOM * room}
        ) => (float[B, {length}, {VOCABULARY}] logits, {_SELF.format("present", "T")}) {{
            {_decoding("input_ids", past, "past", mask)}
        }}
    """
    graphs = {"encoder": onnx.parser.parse_graph(encoder), "decoder": onnx.parser.parse_graph(decoder)}
    return graphs | {"model_type": 2 if whisper else 1, "decoder_start_token_id": 1}


def search_model(operator, inputs, outputs=("sequences",), **attributes):
    """With open sizes. A Python number among the `inputs` becomes a tensor of one element. Returns the feeds too."""
    kinds = {int: np.int32, float: np.float32}
    feeds = {name: np.array([x], kinds[type(x)]) if type(x) in kinds else x for name, x in inputs.items()}
    # The subgraphs have inputs of the same names.
    feeds = {f"given_{name}": x for name, x in feeds.items() if x is not None}
    names = [f"given_{name}" if f"given_{name}" in feeds else "" for name in INPUTS[operator]]
    attributes = {"eos_token_id": END, "pad_token_id": PAD} | attributes
    search = helper.make_node(operator, names, outputs, domain="com.microsoft", **attributes)
    model = make_model(
        [search], feeds, opset=18, dynamic={name: range(x.ndim) for name, x in feeds.items() if x.ndim > 1}
    )
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in _WEIGHTS.items())
    return model, feeds
