"""The parts of the char_rnn example."""
