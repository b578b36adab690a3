"""Process models: a few lags, zeros and a dead time from each input to each output, fitted by simulation.

A bump test is sampled far faster than it moves and holds few changes of the input. A history that is fitted one
step ahead learns little from that. A model with a handful of physical parameters learns much.
"""
