"""Why a model answers as it does. docs/explanations.md gives the definitions."""
