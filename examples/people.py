"""People as tasks: tell activities from a wrist sensor, and take on a new person.

It prints:

    a known person: 0.94
    a new person with 0 labels: 0.60
    a new person with 10 labels: 0.87
    a new person with 40 labels: 0.95
"""

import matplotlib.pyplot as plt
import numpy as np

from mtlmnn import MultiTaskLMNNClassifierCV

random = np.random.default_rng(0)
ACTIVITIES = np.array(["sit", "stand", "walk", "run", "climb"])
PATTERNS = random.normal(size=(5, 8))


def readings(person: int, repeats: int) -> tuple[np.ndarray, np.ndarray]:
    """Made-up rows. Everyone moves in a way of their own, and 12 of the 20 columns are noise."""
    style = np.random.default_rng(person).normal(scale=0.9, size=(5, 8))
    activity = np.tile(np.arange(5), repeats)
    signal = np.pad((PATTERNS + style)[activity], ((0, 0), (0, 12)))
    return signal + random.normal(scale=0.9, size=signal.shape), ACTIVITIES[activity]


# Twelve people give 40 rows each. A person is a task.
X, y = map(np.concatenate, zip(*(readings(person, 8) for person in range(1, 13)), strict=True))
model = MultiTaskLMNNClassifierCV(unseen_task="shared").fit(X, y, task=np.repeat(range(1, 13), 40))
print(f"a known person: {model.score(*readings(1, 200), task=1):.2f}")

# A new person is first answered for by what the others share, and then labels a few rows.
test = readings(13, 200)
accuracy = {0: model.score(*test, task=13)}
accuracy[10] = model.add_task(*readings(13, 2), task=13).score(*test, task=13)
accuracy[40] = model.partial_fit(*readings(13, 6), task=13).score(*test, task=13)
for labels, share in accuracy.items():
    print(f"a new person with {labels} labels: {share:.2f}")

plt.figure(figsize=(5, 3), layout="constrained")
plt.plot(list(accuracy), list(accuracy.values()), "o-")
plt.gca().set(xlabel="rows that the new person has labelled", ylabel="accuracy", ylim=(None, 1))
plt.savefig("people.png")
