"""Embeddings: learn a short map, and serve it through faiss. It needs `pip install faiss-cpu`.

`faiss.write_index` stores the map with the index. Any index that measures Euclidean distance can stand in for
the flat one. The measure is how often the nearest row has the right letter. It prints:

    169 plain columns: 0.88
    8 learned columns: 0.78
    16 learned columns: 0.91
    32 learned columns: 0.94
"""

import faiss
import matplotlib.pyplot as plt
import numpy as np

from mtlmnn import MultiTaskLMNN
from mtlmnn.datasets import load_isolet

# Spoken letters as vectors of 169 numbers stand in for any embeddings. The fifth group of speakers asks.
isolet = load_isolet()
known = isolet.task < 5
X, y, queries, truth = isolet.data[known], isolet.target[known], isolet.data[~known], isolet.target[~known]


def learned_index(width: int) -> faiss.Index:
    """The map goes into the index, so whatever serves it needs faiss alone, and takes vectors as they are."""
    components = MultiTaskLMNN(n_components=width).fit(X, y).get_components()
    mapping = faiss.LinearTransform(X.shape[1], width, False)
    faiss.copy_array_to_vector(components.astype(np.float32).ravel(), mapping.A)
    mapping.is_trained = True
    return faiss.IndexPreTransform(mapping, faiss.IndexFlatL2(width))


def accuracy(index: faiss.Index) -> float:
    """How often the nearest row has the right letter."""
    index.add(X)
    return np.mean(y[index.search(queries, 1)[1][:, 0]] == truth)


plain = accuracy(faiss.IndexFlatL2(X.shape[1]))
learned = {width: accuracy(learned_index(width)) for width in (8, 16, 32)}
print(f"169 plain columns: {plain:.2f}")
for width, share in learned.items():
    print(f"{width} learned columns: {share:.2f}")

plt.figure(figsize=(5, 3), layout="constrained")
plt.plot(list(learned), list(learned.values()), "o-", label="learned")
plt.axhline(plain, color="grey", linestyle="--", label="all 169 plain columns")
plt.gca().set(xlabel="columns in the index", ylabel="accuracy of the nearest row", xticks=list(learned))
plt.legend(frameon=False)
plt.savefig("embeddings.png")
