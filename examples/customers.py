"""Many customers in one model, on sentence embeddings. It needs `pip install sentence-transformers`."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from sentence_transformers import SentenceTransformer

import mtlmnn

# Made-up messages to online shops. Each shop labels three of each kind, and is asked the other two.
MESSAGES = {
    "delivery": "Where is my {}?|My {} is late|When will the {} ship?|Track my {}|Is my {} on its way?",
    "return": "I want to return the {}|Take this {} back|Returning a {}|Refund the {}|Can I send back a {}?",
    "damage": "The {} came broken|My {} is cracked|The {} is faulty|A dented {} came|The {} arrived damaged",
    "price": "How much is the {}?|Any discount on a {}?|Price of the {}|Is the {} on sale?|Cost of a {}?",
    "stock": "Is the {} in stock?|Any {} left?|When is the {} restocked?|No {} to be had|Is a {} available?",
    "invoice": "Invoice for my {}|I need a receipt for the {}|Bill for the {}|Copy of my {} bill|{} receipt",
}
THINGS = ["lamp", "kettle", "tent", "guitar", "desk", "drone", "watch", "saddle", "printer", "sofa"]
rng = np.random.default_rng(0)
encoder = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")


def shop(number: int) -> tuple[np.ndarray, ...]:
    """Labelled embeddings, and others to ask about. Odd shops send returns and damage to one queue."""
    thing = f"{['small', 'blue', 'wooden', 'new', 'large'][number // 10]} {THINGS[number % 10]}"
    X = encoder.encode([text for kind in MESSAGES.values() for text in kind.replace("{}", thing).split("|")])
    y = np.repeat(["claims" if number % 2 and kind in ("return", "damage") else kind for kind in MESSAGES], 5)
    is_asked = np.hstack([rng.permutation(5) < 2 for _ in MESSAGES])
    return X[~is_asked], y[~is_asked], X[is_asked], y[is_asked]


def timed(step: str, call: Callable[[], Any]) -> Any:
    start = time.perf_counter()
    result = call()
    print(f"{step}: {1000 * (time.perf_counter() - start):,.0f} ms")
    return result


X, y, asked, truth = zip(*map(shop, range(50)), strict=True)
unrelated = encoder.encode(["Will it rain tomorrow?"])
shops, asking = np.repeat(np.arange(49), len(y[0])), np.repeat(np.arange(49), len(truth[0]))
model = mtlmnn.MultiTaskLMNNClassifierCV()
timed("fit 49 shops", lambda: model.fit(np.vstack(X[:49]), np.hstack(y[:49]), task=shops))
timed("prepare to abstain", lambda: model.score_samples(unrelated, task=0))
mtlmnn.save(model, "shops.npz")

# This is all that a server does.
model = timed("load", lambda: mtlmnn.load("shops.npz"))
before = timed(
    "answer all shops", lambda: model.predict(np.vstack(asked[:49]), task=asking, abstain_below=0.01)
)
answer = timed("answer one message", lambda: model.predict(unrelated, task=0, abstain_below=0.01))
print(f"right: {np.mean(before == np.hstack(truth[:49])):.2f}, and about the weather: {answer[0]}")

timed("add a shop", lambda: model.add_task(X[49], y[49], task=49))
right = timed("answer it", lambda: model.score(asked[49], truth[49], task=49))
after = model.predict(np.vstack(asked[:49]), task=asking, abstain_below=0.01)
print(f"right: {right:.2f}, and other shops' answers that changed: {np.sum(before != after)}")

timed("erase a shop", lambda: model.remove(task=7))
print(f"shops left: {len(model.tasks_)}")
