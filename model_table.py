"""The built-in models, by the names that --cell and checkpoints use. Add a row to offer another."""

from gru_theano import GRUTheano, SimpleGRUTheano
from lstm_theano import (
    UPDATE_RULES,
    LayerNormLSTMTheano,
    LSTM_Theano,
    MogrifierLSTMTheano,
    PeepholeLSTMTheano,
)
from rnn_theano import RNNTheano
from rnnlab.graph.table import ModelTable

MODELS = ModelTable(
    {
        "lstm": LSTM_Theano,
        "gru": GRUTheano,
        "rnn": RNNTheano,
        "peephole": PeepholeLSTMTheano,
        "simple-gru": SimpleGRUTheano,
        "layer-norm": LayerNormLSTMTheano,
        "mogrifier": MogrifierLSTMTheano,
    },
    UPDATE_RULES,
)
