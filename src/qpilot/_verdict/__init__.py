"""The verdict: how far a law can be trusted, on the plants that the data cannot tell from the model."""
