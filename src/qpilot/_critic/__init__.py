"""The critic and the actor: the only place where a model and a cost become a gain."""
