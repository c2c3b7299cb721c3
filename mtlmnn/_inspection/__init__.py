"""What a fitted model can tell about its answers: explanations, column importances and novelty."""
