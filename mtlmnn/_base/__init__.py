"""What the public estimators share: rollback, stored state, answers and scoring."""
