"""Converts a language model to ONNX, with its vocabulary and tokenizer in the metadata."""

import json

import onnx
from onnx import helper

from rnnlab.backend import T, theano
from rnnlab.errors import UserError
from rnnlab.export.builder import FLOAT, INT, OPSET, Builder, Value
from rnnlab.export.translation import translate
from rnnlab.graph.interfaces import Network
from rnnlab.graph.table import display_name
from rnnlab.inference.text_model import TextModel
from rnnlab.text.prompts import label_token
from rnnlab.text.vocabulary import PROMPT_END

MAX_BYTES = 2_000_000_000  # ONNX files are limited to 2³¹ bytes, including graph and vocabulary


def onnx_model(model: TextModel) -> onnx.ModelProto:
    weights = model.network.parameters.weights().values()
    size = FLOAT.itemsize * sum(array.size for array in weights)
    if size > MAX_BYTES:
        raise UserError(f"This model's weights take {size / 1e9:.2f} GB, and ONNX allows 2 GB.")
    opsets = [helper.make_opsetid("", OPSET)]
    result = helper.make_model(
        onnx_graph(model.network),
        opset_imports=opsets,
        # the oldest that works, for old runtimes
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name="lstm-theano",
    )
    metadata = {
        "words": model.vocabulary.words,
        "stream": model.stream,
        "tokenizer": model.tokenizer.to_json(),
    }
    # A prompted model reads the start token, the prompt, and then the token "prompt_end".
    if model.has_prompts:
        labels = {label: label_token(label) for label in model.labels}
        metadata |= {"prompt_end": PROMPT_END, "labels": labels}
    helper.set_model_props(result, {key: json.dumps(value) for key, value in metadata.items()})
    onnx.checker.check_model(result, full_check=True)
    return result


def onnx_graph(network: Network) -> onnx.GraphProto:
    network.functions.check(1)
    layers, S, _, H = network.zero_state(1).shape
    words = Value("words", INT, ["T", "B"])
    state = Value("state", FLOAT, [layers, S, "B", H])
    log_probabilities = Value("log_probabilities", FLOAT, ["T", "B", network.word_dim])
    next_state = Value("next_state", FLOAT, state.sizes)

    with theano.change_flags(floatX=network.dtype):
        x, start = T.imatrix("words"), T.tensor4("state")
        outputs = network.word_graph(x, start)
        g = Builder()
        logits, final = translate(g, {x: words, start: state}, outputs)
    g.emit("LogSoftmax", [logits], [log_probabilities])
    g.emit("Identity", [final], [next_state])
    return g.graph(
        display_name(network.model_class), [words, state], [log_probabilities, next_state]
    )
