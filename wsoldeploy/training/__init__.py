"""Everything that trains or exports a model. Needs the `train` extra."""
