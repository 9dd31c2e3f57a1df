"""Building blocks for the model in lstm_theano.py: parameters, dropout, update rules and checks."""
