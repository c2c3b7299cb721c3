"""Tables in, tables out, and the model file."""
