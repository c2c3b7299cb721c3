"""A table with missing values, categories and a rare class: which pumps will fail, and why?

It prints:

    share that fails: 0.06
    finds 0.86 of the failures, and raises an alarm on 0.05 of the rest
    this pump fails
"""

import numpy as np
import pandas as pd
from sklearn.metrics import recall_score

from mtlmnn import MultiTaskLMNNClassifierCV, plot

# Made-up pumps at three plants. Those that shake and run hot fail, above all with a rubber seal.
random, n = np.random.default_rng(0), 4000
pumps = pd.DataFrame(
    {
        "plant": random.choice(["north", "south", "west"], n),
        "vibration": random.lognormal(0, 0.5, n),
        "temperature": random.normal(60, 8, n),
        "hours": random.uniform(0, 50_000, n),
        "seal": random.choice(["rubber", "ceramic", "steel"], n),
    }
)
wear = 2 * np.log(pumps.vibration) + (pumps.temperature - 60) / 8 + 1.5 * (pumps.seal == "rubber")
state = np.where(wear + 0.5 * (pumps.plant == "west") + random.normal(0, 0.4, n) > 3.3, "fails", "runs")
for column in ("temperature", "seal"):
    pumps[column] = pumps[column].mask(random.random(n) < 0.05)
train, test = slice(600), slice(600, None)
print(f"share that fails: {np.mean(state == 'fails'):.2f}")

# The weights make a missed failure cost more.
model = MultiTaskLMNNClassifierCV(task_column="plant", class_weight="balanced")
predicted = model.fit(pumps[train], state[train]).predict(pumps[test])
found, spared = recall_score(state[test], predicted, average=None)
print(f"finds {found:.2f} of the failures, and raises an alarm on {1 - spared:.2f} of the rest")

pump = pd.DataFrame([{"plant": "west", "vibration": 2.6, "temperature": 71, "hours": 9000, "seal": "rubber"}])
why = model.explain(pump)
print(f"this pump {why.answers.prediction[0]}")
plot.explanation(why).savefig("dirty_table.png")
