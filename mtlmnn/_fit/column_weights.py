from .._rules.column_weights import diagonal_weights as diagonal_weights
